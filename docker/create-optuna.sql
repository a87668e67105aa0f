-- MLflow and Optuna each keep their schema's version in a table of the same name, so they cannot share a database.
CREATE DATABASE optuna;
