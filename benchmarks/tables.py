"""The tables in `--table-dir`."""

from pathlib import Path

import numpy as np
from measuring import BenchmarkConfig

from dgtune.data.catalog import open_dataset
from dgtune.data.columns import ColumnSelection
from dgtune.data.table_fitting import fit_table_encoder

_LABEL_AND_DOMAIN_COLUMNS = {"heart": ("disease", "hospital"), "autism": ("asd", "site")}


def get_table_settings(config: BenchmarkConfig, name: str) -> dict[str, str]:
    assert config.table_dir, "needs --table-dir"
    label, domain = _LABEL_AND_DOMAIN_COLUMNS[name]
    return {"dataset": str(config.table_dir / f"{name}.csv"), "label_column": label, "domain_column": domain}


def write_encoded_table(config: BenchmarkConfig, name: str) -> Path:
    """Write an .npz for version 0.1, which reads no tables. Its imputation and scaling are fitted on all rows."""
    columns = ColumnSelection(*_LABEL_AND_DOMAIN_COLUMNS[name])
    dataset = open_dataset(get_table_settings(config, name)["dataset"], columns=columns)
    features = fit_table_encoder(dataset.inputs, np.arange(len(dataset.labels))).transform(dataset.inputs)
    path = config.output_directory / f"{name}.npz"
    np.savez(path, x=features, y=dataset.labels, domain=np.array(dataset.domains)[dataset.domain_codes])
    return path
