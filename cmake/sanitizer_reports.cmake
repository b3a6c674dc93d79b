# Prints the sanitizers' reports in FOLDER, and fails if there are any. A test alone would miss a report from a
# process that it expects to fail, or that the job starts again.
file(GLOB reports ${FOLDER}/*)
foreach(report IN LISTS reports)
  file(READ ${report} text)
  message("${report}:\n${text}")
endforeach()
if(reports)
  message(FATAL_ERROR "The sanitizers have found faults.")
endif()
