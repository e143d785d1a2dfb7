from vakra_engine.viewer.site import SuiteLocation as SuiteLocation
