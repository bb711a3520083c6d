add_test(NAME conformance COMMAND python3 -B -m tests.conformance $<TARGET_FILE:ulnet>
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(conformance PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300 COST 10)
