from search.cli.verbs import run_as_module

if __name__ == "__main__":
    run_as_module("crossval")
