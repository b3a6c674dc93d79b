// Preloaded into a job, it kills the first agent that starts, which is the one that makes $DYING_AGENT_CLAIM.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// glibc passes a program's arguments to its constructors too.
__attribute__((constructor)) static void die_if_first_agent(int count, char** arguments) {
  const char* claim = getenv("DYING_AGENT_CLAIM");
  if (claim == NULL || count != 2 || strcmp(arguments[1], "--agent") != 0) return;
  if (fopen(claim, "wx") != NULL) raise(SIGKILL);
}
