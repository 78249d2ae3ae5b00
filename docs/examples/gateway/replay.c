// Prints a durable queue's messages, each with the position to resume from, and follows new ones.
// Arguments: HOST:PORT QUEUE/[PREFIX] start|now|TIME|POSITION
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

static void check(int ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "%s: %s\n", what, zmq_strerror(zmq_errno()));
        exit(1);
    }
}

static void set_option(void *socket, int option, int value) {
    check(zmq_setsockopt(socket, option, &value, sizeof value) == 0, "setting an option");
}

static void send_text(void *socket, const char *text, int flags) {
    check(zmq_send(socket, text, strlen(text), flags) >= 0, "sending");
}

// Prints the frames of one message as a line, and tells whether that was an ERROR.
static int print_message(void *socket) {
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    check(zmq_msg_recv(&frame, socket, 0) >= 0, "receiving");
    int is_error = zmq_msg_size(&frame) == 5 && memcmp(zmq_msg_data(&frame), "ERROR", 5) == 0;
    for (;;) {
        fwrite(zmq_msg_data(&frame), 1, zmq_msg_size(&frame), stdout);
        if (!zmq_msg_more(&frame)) break;
        putchar('\t');
        check(zmq_msg_recv(&frame, socket, 0) >= 0, "receiving");
    }
    zmq_msg_close(&frame);
    check(putchar('\n') != EOF && fflush(stdout) == 0, "printing");
    return is_error;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s HOST:PORT QUEUE/[PREFIX] start|now|TIME|POSITION\n", argv[0]);
        return 2;
    }
    char address[300];
    snprintf(address, sizeof address, "tcp://%s", argv[1]);
    void *context = zmq_ctx_new();
    void *dealer = zmq_socket(context, ZMQ_DEALER);
    check(dealer != NULL, "opening a socket");
    // Without keep-alives, a socket that only listens never learns that its connection is gone.
    set_option(dealer, ZMQ_TCP_KEEPALIVE, 1);
    set_option(dealer, ZMQ_TCP_KEEPALIVE_IDLE, 10);
    set_option(dealer, ZMQ_TCP_KEEPALIVE_INTVL, 5);
    set_option(dealer, ZMQ_TCP_KEEPALIVE_CNT, 24);
    void *events = zmq_socket(context, ZMQ_PAIR);
    check(zmq_socket_monitor(dealer, "inproc://events", ZMQ_EVENT_DISCONNECTED) == 0 &&
              zmq_connect(events, "inproc://events") == 0, "watching the socket");
    check(zmq_connect(dealer, address) == 0, address);

    send_text(dealer, "REPLAY", ZMQ_SNDMORE);
    send_text(dealer, argv[2], ZMQ_SNDMORE);
    send_text(dealer, argv[3], 0);
    zmq_pollitem_t ready[] = {{dealer, 0, ZMQ_POLLIN, 0}, {events, 0, ZMQ_POLLIN, 0}};
    do {
        check(zmq_poll(ready, 2, -1) > 0, "waiting");
        if (!ready[0].revents) { // a replay ends with its connection
            fprintf(stderr, "the connection was lost: start again from the last position\n");
            return 1;
        }
    } while (!print_message(dealer));
    return 1;
}
