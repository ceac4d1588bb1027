/* One connection to the API, from its first request to its end. Each of these takes `fd`. */
#pragma once

void front_serve_operator(int fd);
void front_serve_client(int fd);
