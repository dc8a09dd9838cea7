# Run with -P at each build. It writes OUTPUT, a source that names the commit of SOURCE_DIR, when that has changed.
set(commit "")
# Without this test, git would name the commit of a project that holds a copy of this one.
if(EXISTS ${SOURCE_DIR}/.git)
  execute_process(COMMAND git describe --always --abbrev=12 --exclude=* --dirty=-modified WORKING_DIRECTORY ${SOURCE_DIR}
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT "namespace warpkiln::cli {\nextern const char* const kCommit = \"${commit}\";\n}\n")
