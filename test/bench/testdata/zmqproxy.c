// A stock libzmq broker: zmqproxy FRONT BACK, with endpoints such as tcp://127.0.0.1:6000.
#include <stdio.h>
#include <stdlib.h>
#include <zmq.h>

static void fail(const char *what) {
	fprintf(stderr, "zmqproxy: %s: %s\n", what, zmq_strerror(zmq_errno()));
	exit(1);
}

// With no high-water marks, the socket never drops a message.
static void *bind_unlimited(void *context, int type, const char *endpoint) {
	const int unlimited = 0;
	void *socket = zmq_socket(context, type);
	if (socket == NULL ||
	    zmq_setsockopt(socket, ZMQ_SNDHWM, &unlimited, sizeof unlimited) != 0 ||
	    zmq_setsockopt(socket, ZMQ_RCVHWM, &unlimited, sizeof unlimited) != 0 ||
	    zmq_bind(socket, endpoint) != 0) {
		fail(endpoint);
	}
	return socket;
}

int main(int argc, char **argv) {
	if (argc != 3) {
		fputs("usage: zmqproxy FRONT BACK\n", stderr);
		return 2;
	}
	void *context = zmq_ctx_new();
	void *front = bind_unlimited(context, ZMQ_XSUB, argv[1]);
	void *back = bind_unlimited(context, ZMQ_XPUB, argv[2]);
	zmq_proxy(front, back, NULL);
	fail("proxy");
}
