"""The path from raw inputs to a result: preprocessor, engine and postprocessor."""
