"""Where each data set is published, pinned to a commit, and the checksums of its files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataSource:
    """The files of one data set: their folder in the cache, their address and their SHA-256."""

    folder: str
    base_url: str
    checksums: dict[str, str]


_BAYESM = (
    "https://raw.githubusercontent.com/cran/bayesm/aa87c96e5c4c1ad25e4a14deb7a0c8ebed97eb0e/data/"
)

CAMERA = DataSource(
    folder="camera",
    base_url=_BAYESM,
    checksums={
        "camera.RData": "19fe395c988930b87c4951bb50e498209f85a6e5e707b9ee322c4139e5c5ea86",
    },
)

COMPUTER_SURVEY = DataSource(
    folder="computer_survey",
    base_url=(
        "https://raw.githubusercontent.com/probml/pmtkdata/"
        "42bc2738a294382f9d6ffb1b0203404ffb10295a/conjointAnalysisComputerBuyers/"
    ),
    checksums={
        "conjointAnalysisComputerBuyers.mat": (
            "6e6b5f98f438c7d15ed6c7adab44322c9345f52263a4f3026322019f184679b5"
        ),
    },
)

LANDMINE = DataSource(
    folder="landmine",
    base_url=(
        "https://raw.githubusercontent.com/daizhongxiang/Federated_Bayesian_Optimization/"
        "30a4548606f2ae9bc62c6bf0eb4110177aa3876a/"
    ),
    checksums={
        "LandmineData.mat": "2163ab20a80e33a8b65593c48cf283c540599dcb291105e63fa4af2ce24c2bea",
    },
)

ORANGE_JUICE = DataSource(
    folder="orange_juice",
    base_url=_BAYESM,
    checksums={
        "orangeJuice.rda": "4418b33f320a1e91124e934d4c7e3e978812e9c60b6924037447ffc44cf71855",
    },
)

REUTERS = DataSource(
    folder="reuters21578",
    base_url=(
        "https://raw.githubusercontent.com/marius92mc/document-classification-reuters21578/"
        "16fcbe758eb7423fa53727d4ac5a3c1d366d8293/classification/data/"
    ),
    checksums={
        "README.txt": "eb669045dd883c56cb5a96da1848c3380bc6371894c5663709a46776e3262a96",
        "reut2-000.sgm": "9ff9bb40624ef992a03f62aace12e697dca1087abfd9b4d06aa787a6ad3e0687",
        "reut2-001.sgm": "1528e7e82d110d88d0234eb9619eadb7f9fd805711971df05975b92277dfdf4d",
        "reut2-002.sgm": "99f18068d0518952987dedd78c622e5c2a584e357d264d3754696c815f3e6628",
        "reut2-003.sgm": "78a3a8d7e04bc9d42c4614d5d5c60a4293dbe3f708df6fb5a71d9ef31f4b3fa3",
        "reut2-004.sgm": "726342c19a65873330b412378cd6a3f0d512035f5223146ddd60930c62eb6ff0",
        "reut2-005.sgm": "d09de619b6dd2d047d5124681f6df90550abaf592020d1c1ce338ae9b91522e7",
        "reut2-006.sgm": "b5535c0d66b01f4976f84621a4a795afbc00d2c4bd0a1b7ae426df6630fb361d",
        "reut2-007.sgm": "aa706007ec84a03537a3921ca976d60e11b3f99e4b9e9b2d5c81dd384d2c2062",
        "reut2-008.sgm": "a3994583694a00b7c744097c1d7eabfcf90f2e6650cc21663e46828035a336cb",
        "reut2-009.sgm": "29995f606dd1a9bdf907eacc9d879846c716860d9d9141676979474aaea39c7d",
        "reut2-010.sgm": "996df6008089bd09fa5b28a4d2eb0ee5f7b9d4601cde566fed3926ac82960fa3",
        "reut2-011.sgm": "d3a2782015247d9c2bffb8926267827fdd449c70d619435ef01a25a1c56a53ca",
        "reut2-012.sgm": "da31035d483851f2aebce5b66d779e5e2c0ac9dcfe098596c6d544e81c5604ab",
        "reut2-013.sgm": "8f7700bc0455fac3fcc12377ced4807b7df8aba1f21ecad059b9cc2b1cf0b8be",
        "reut2-014.sgm": "ef936bd3e0f36cf722afa9a6957563549775af32e9e28b4f539c8737ceda83ab",
        "reut2-015.sgm": "6d3bcec73eff871b8a5403588af814c4e50a0de6bc25707480522ab836f74026",
        "reut2-016.sgm": "be2f03a185fff70131f3b4fdbd6229b7ee2be077eba9691eaa597c8cfbda8812",
        "reut2-017.sgm": "f370e610b4b1342e41a98e0c426a08541044bd1d7e539674f32372a6060b73b5",
        "reut2-018.sgm": "a5f971bf25448e915781962309e669359a35fbcaf3017a806eca0590897f209a",
        "reut2-019.sgm": "d3b07097fba2633d130b4914aceba671645985248943ce9e39c289315339dffb",
        "reut2-020.sgm": "f6ad1b724125c202566c63b35ea0b5ee23881f8b7ed47a32829d5af05d8e860d",
        "reut2-021.sgm": "3f5196d32869723c9042aa5756805b4e90360f1f45ea17f4594fa0e2b3630b18",
    },
)

SCHOOL = DataSource(
    folder="school",
    base_url=(
        "https://raw.githubusercontent.com/tjanez/PyMTL/"
        "97dfc15be3769240f2099d036ce2b55b30a56f5f/data/school/"
    ),
    checksums={
        "school_1_indexes.mat": "030c9ca0a73d6264aa1eeac49aba1d760a1b5692cd3124667e74a7a2b7751bc5",
        "school_2_indexes.mat": "63d3a076a4cdd3de81825d3cf0c030b93bdc60e912eaed4763ee224efab163f8",
        "school_3_indexes.mat": "f7f68e3adb50db8094e230c2b83d548790379cd93ad98fadb35ff2999762dbe6",
        "school_4_indexes.mat": "02643928224056a61e25dec8d4841dba5195ed9affdc76fdc697854a2506d142",
        "school_5_indexes.mat": "6ed00a453d582dce4397f6f49120cff803c22f53cfb2dd63a3826c359c24bcdf",
        "school_6_indexes.mat": "ca853babe5b7f0f5812e7f4261f8b5e5728f1b3b06711e56a76b27b7f959f379",
        "school_7_indexes.mat": "b72105509c70f94f48c7c8b0e1359c6c0ea630c7ac588337b412f946ede62283",
        "school_8_indexes.mat": "8ad60073b135220f1a6f49fdd79b4430b6a0c8ce9925a22dcc5a09141f5b1c04",
        "school_9_indexes.mat": "0de74247d93c413b690ebb65e2e7beb1c55f05b2a2d5db46469e673a552cccf2",
        "school_10_indexes.mat": "b408742eab66cd124563493057b080fd39e5075f48b4c391c53e5f6a1a4c8df1",
        "school_b.mat": "973f1ca99d0d41a838ec6ae86001a48e7b69391eb74646b9e4fc54f62866a146",
    },
)
