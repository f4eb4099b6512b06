"""The reader of format 3."""

from dataclasses import replace
from typing import Any

from latentmtl._data.columns import ColumnLayout
from latentmtl._data.offset_effect import OffsetReader
from latentmtl._data.roles import RolePlaces
from latentmtl._data.schema import Schema
from latentmtl._data.task_index import TaskIndex, Timeline
from latentmtl._evidence.centring import Centring
from latentmtl._evidence.interface import Evidence
from latentmtl._evidence.row_space import RowEvidence
from latentmtl._evidence.weight_space import WeightEvidence
from latentmtl._evidence.wide_rows import WideRows
from latentmtl._formula.layout import with_any_formula
from latentmtl._model.column_range import ColumnRange
from latentmtl._model.fitted import FittedModel
from latentmtl._model.history import History
from latentmtl._model.layer import Layer
from latentmtl._model.model import VariationalModel
from latentmtl._model.population import Population
from latentmtl._model.rate_ceiling import RateCeiling
from latentmtl._model.record import FitDetails, FitRecord, SetAside
from latentmtl._model.tail_bend import TailBend
from latentmtl._model.target_limits import TargetLimits
from latentmtl._model.task_states import TaskStates
from latentmtl._model.task_store import TaskStore
from latentmtl._model.unseen_tasks import UnseenTasks
from latentmtl._point import PointModel
from latentmtl._point.calibration import Calibration
from latentmtl._point.plug_in import PlugInModel
from latentmtl._rows.scaling import Scaling
from latentmtl._rows.target_range import TargetRange
from latentmtl._rows.transform import BoxCox
from latentmtl._saving.compact import expanded, read_matrix
from latentmtl._saving.effects import read_effects, read_reader
from latentmtl._saving.encoding import read_encoding
from latentmtl._saving.figures import read_figures
from latentmtl._saving.packing import unpacked
from latentmtl._saving.python_formula import read_preprocessor
from latentmtl._saving.scales import read_scales
from latentmtl._saving.series import read_series
from latentmtl._tables.predictors import predictors_of
from latentmtl.likelihoods._term import SufficientStatistics

Saved = dict[str, Any]


def read(saved: Saved) -> tuple[Schema, FittedModel]:
    """Rebuild what a fit left."""
    saved = unpacked(saved)
    read_model = _point_model if saved["model"]["kind"] == "plug_in_model" else _variational_model
    return with_any_formula(_schema(saved["schema"])), read_model(saved["model"])


def _schema(saved: Saved) -> Schema:
    columns, tasks, timeline = saved["columns"], saved["tasks"], saved["tasks"]["timeline"]
    return Schema(
        columns=ColumnLayout(
            owner=columns["owner"],
            names=columns["names"],
            width=columns["width"],
            backend=columns["backend"],
            places=RolePlaces(
                task=columns["task"],
                offset=columns["offset"],
                task_features=columns["descriptors"],
                likelihood=columns["likelihood_columns"],
                effects=dict(columns["effects"]),
                only_effects=columns["only_effects"],
            ),
            preprocessor=read_preprocessor(columns["preprocessor"]),
            feature_names=columns["feature_names"],
            encoding=read_encoding(columns["encoding"]),
            task_encoding=read_encoding(columns["task_encoding"]),
            weight_unit=columns["weight_unit"],
        ),
        layout=saved["layout"],
        tasks=TaskIndex(
            labels=expanded(tasks["labels"]),
            order=expanded(tasks["order"]),
            has_zone=tasks["has_zone"],
            timeline=timeline
            and Timeline(
                origin=timeline["origin"],
                step=timeline["step"],
                categories=timeline["categories"],
                code=timeline["code"],
            ),
        ),
        classes=saved["classes"],
        task_feature_origin=saved["descriptor_origin"],
        task_feature_factor=saved["descriptor_factor"],
        warnings=saved["warnings"],
        transform=saved["transform"] and BoxCox(*saved["transform"]),
        effects=tuple(map(read_reader, saved["effects"])),
        offset_reader=saved["offset_reader"] and OffsetReader(*saved["offset_reader"]),
    )


def _variational_model(saved: Saved) -> VariationalModel:
    population, record = _population(saved["population"]), saved["record"]
    seen, history, layer = saved["column_range"], saved["history"], saved["layer"]
    states = _task_states(saved["states"], population.scaling)
    effects = saved["effects"] and read_effects(saved["effects"], population.predictors.copies)
    return VariationalModel(
        population=population,
        store=TaskStore.of(states),
        effects=effects
        and replace(effects, units=population.own_units(states.statistics, states.noise)),
        as_fitted=saved["as_fitted"] and read_figures(saved["as_fitted"]),
        is_compact=saved["is_compact"],
        series=saved["series"] and read_series(saved["series"]),
        layer=layer and Layer(coef=layer["coef"], intercept=layer["intercept"]),
        column_range=seen
        and ColumnRange(
            extremes=seen["extremes"],
            margin=seen["margin"],
            holds_columns=seen["holds_columns"],
        ),
        history=history
        and History(
            n_fitted=history["n_fitted"],
            n_summed=history["n_summed"],
            origin=history["origin"],
            sums=history["sums"],
            parameter_sums=history["parameter_sums"],
            targets=TargetRange(*history["targets"]),
        ),
        record=FitRecord(
            bound=record["bound"],
            objectives=record["objectives"],
            converged=record["converged"],
            diagnostics=record["diagnostics"],
            n_tasks=record["n_tasks"],
            warnings=record["warnings"],
            candidates=record["candidates"],
            log_jacobian=record["log_jacobian"],
            error_limit=record["error_limit"],
            set_aside=record["set_aside"] and SetAside(*record["set_aside"]),
            details=FitDetails(
                is_restricted=record["is_restricted"],
                free=record["free"],
                ties=record["ties"],
                joint_covariance=record["joint_covariance"],
                variance_errors=record["variance_errors"],
                log_likelihood=record["log_likelihood"],
                target_sums=record["target_sums"],
            ),
        ),
    )


def _population(saved: Saved) -> Population:
    scaling, centring = saved["scaling"], saved["centring"]
    units = Scaling(
        origin=scaling["origin"],
        factor=scaling["factor"],
        intercept=scaling["intercept"],
        y_origin=scaling["y_origin"],
        y_scale=scaling["y_scale"],
    )
    return Population(
        prior=saved["prior"],
        likelihood=saved["likelihood"],
        scaling=predictors_of(saved["likelihood"]).units(units),
        may_vary=saved["may_vary"],
        varying=saved["varying"],
        loadings=saved["loadings"],
        roots=saved["roots"],
        prior_state=saved["prior_state"],
        uncertainty=saved["uncertainty"],
        regularization=saved["regularization"],
        fit_mean=saved["fit_mean"],
        covariance_type=saved["covariance_type"],
        is_wide=saved["is_wide"],
        in_row_space=saved["in_row_space"],
        feature_spread=saved["feature_spread"],
        centring=centring
        and Centring(
            columns=centring["columns"],
            whitening=centring["whitening"],
            reliability=centring["reliability"],
            on_task_features=centring["on_task_features"],
            error=centring["error"],
        ),
        omitted_variances=saved["omitted_variances"],
        dispersion=saved["dispersion"],
        new_task_correction=saved["new_task_correction"],
        tail_bend=(bend := saved["tail_bend"])
        and TailBend(bend["features"], bend["mean"], bend["spread"], bend["softness"]),
        target_limits=(limits := saved["target_limits"])
        and TargetLimits(
            limits["features"], limits["trusted"], limits["extremes"], limits["margin"]
        ),
        rate_ceiling=(ceiling := saved["rate_ceiling"])
        and RateCeiling(top=ceiling["top"], centre=ceiling["centre"], reach=ceiling["reach"]),
        scales=saved["scales"] and read_scales(saved["scales"]),
        unseen_tasks=(unseen := saved["unseen_tasks"])
        and UnseenTasks(
            shift=unseen["shift"],
            kept=unseen["kept"],
            level_variance=unseen["level_variance"],
            trend=unseen["trend"],
            middle_time=unseen["middle_time"],
        ),
    )


def _task_states(saved: Saved, scaling: Scaling) -> TaskStates:
    statistics = saved["memory"]
    return TaskStates(
        statistics=SufficientStatistics(
            evidence=tuple(_evidence(each, scaling) for each in statistics["evidence"]),
            counts=expanded(statistics["counts"]),
            parameters=statistics["shared"],
        ),
        noise=expanded(saved["noise"]),
        design=expanded(saved["design"]),
        position=expanded(saved["position"]),
        centres=saved["centres"],
        responsibilities=expanded(saved["weights"]),
        latent_mean=saved["latent_mean"],
        latent_covariance=expanded(saved["latent_covariance"]),
        coef=saved["coef"],
        coef_std=saved["coef_std"],
    )


def _evidence(saved: Saved, scaling: Scaling) -> Evidence:
    if saved["kind"] == "weight_evidence":
        return WeightEvidence(
            matrix=expanded(saved["matrix"]), scale=saved["scale"], constant=saved["constant"]
        )
    rows, X = saved["cells"], read_matrix(saved["cells"]["X"])
    return RowEvidence(
        rows=WideRows(
            X=X, scaling=scaling, row=rows["row"], task=rows["task"], n_tasks=rows["n_tasks"]
        ),
        quadratics=saved["terms"],
        constant=saved["constant"],
    )


def _point_model(saved: Saved) -> PlugInModel:
    point, calibration = saved["point"], saved["point"]["calibration"]
    return PlugInModel(
        prior=saved["prior"],
        given_likelihood=saved["likelihood"],
        counts=saved["counts"],
        point=PointModel(
            coef=point["coef"],
            mean=point["mean"],
            task_feature_coef=point["effects"],
            components=point["components"],
            latent=point["latent"],
            latent_mean=point["latent_mean"],
            task_variance=point["task_variance"],
            noise_variance=point["noise_variance"],
            task_penalty=point["task_penalty"],
            latent_penalty=point["latent_penalty"],
            intercept_penalty=point["intercept_penalty"],
            mean_penalty=point["mean_penalty"],
            objectives=point["objectives"],
            converged=point["converged"],
            varying=point["varying"],
            fit_intercept=point["fit_intercept"],
            center=point["center"],
            scale=point["scale"],
            curvature=point["curvature"],
            sharing=point["sharing"],
            calibration=calibration
            and Calibration(
                slope_gain=calibration["slope_gain"],
                intercept_gain=calibration["intercept_gain"],
                shift=calibration["shift"],
            ),
        ),
    )
