# aoe_share(<folder> <name>)
#
# Ships a folder of the source tree as share/aoe/<name>, where support/installation.h finds it.
function(aoe_share folder name)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/aoe)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/share/aoe/${name} SYMBOLIC)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/${folder}/ DESTINATION share/aoe/${name}
          USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
endfunction()
