"""The fitted model: what it holds, and how it predicts and takes in rows."""
