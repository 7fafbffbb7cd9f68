/* What each request does. */
#ifndef KILN_SERVER_REQUEST_H
#define KILN_SERVER_REQUEST_H

#include "server/session.h"

/* Every frame gets one reply, now or later. */
void request_handle(Session *session, Bytes frame);

void request_refuse(Session *session, uint64_t id, const KilnError *error);

#endif
