"""Starts the Spark context."""

import os
import shutil
import sys
from typing import Any

from rankmill.config.settings import DRIVER_JAVA_OPTIONS, SparkSettings
from rankmill.errors import ConfigError


def is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def start_context(settings: SparkSettings) -> Any:
    """Under spark-submit, what that command set (the master above all) wins over rankmill.toml."""
    from pyspark import SparkConf, SparkContext

    values = {"spark.app.name": "rankmill", "spark.ui.showConsoleProgress": "false"}
    values["spark.shuffle.compress"] = "false"  # PySpark shuffles packed arrays, which barely shrink
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if is_submitted():
        SparkContext._ensure_initialized()
    else:
        if not os.environ.get("JAVA_HOME") and not shutil.which("java"):
            raise ConfigError("Spark needs Java 17 or newer, and no java is on the PATH")
        os.environ.setdefault("PYSPARK_DRIVER_PYTHON", sys.executable)
        values["spark.master"] = settings.master
        values["spark.driver.extraJavaOptions"] = DRIVER_JAVA_OPTIONS
    conf = SparkConf()
    if conf.get("spark.master", settings.master).startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        values |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    values["spark.ui.enabled"] = "false"  # it has no login and binds every interface
    for key, value in (values | settings.conf).items():
        conf.setIfMissing(key, value)
    return SparkContext.getOrCreate(conf)
