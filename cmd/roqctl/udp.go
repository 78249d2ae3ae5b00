package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"github.com/roq-go/roq/client"
)

func checkUDPAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || n == 0 || host == "" {
		return fmt.Errorf("--udp %q: give HOST:PORT, such as 127.0.0.1:8125", address)
	}
	return nil
}

// forwarder sends each payload as one datagram.
type forwarder struct {
	conn     net.Conn
	notef    func(format string, args ...any)
	tooLarge int
	refused  bool
}

func (a *app) dialUDP(ctx context.Context, address string) (*forwarder, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "udp", address)
	if err != nil {
		return nil, fmt.Errorf("--udp: %w", err)
	}
	return &forwarder{conn: conn, notef: a.notef}, nil
}

func (f *forwarder) send(msg client.Message) error {
	_, err := f.conn.Write(msg.Payload)
	if errors.Is(err, syscall.ECONNREFUSED) {
		if !f.refused {
			f.notef("warning: nothing listens at %s, and datagrams are lost until something does", f.conn.RemoteAddr())
		}
		f.refused = true
		// The refusal was of an earlier datagram, and kept this one from being sent.
		_, err = f.conn.Write(msg.Payload)
	}
	switch {
	case errors.Is(err, syscall.EMSGSIZE):
		f.tooLarge++
		if f.tooLarge == 1 {
			f.notef("warning: a payload of %d bytes is too large for a datagram: such are skipped, and counted at exit", len(msg.Payload))
		}
	case err != nil && !errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("--udp: %w", err)
	}
	return nil
}

func (f *forwarder) close() error {
	if f.tooLarge > 0 {
		f.notef("warning: payloads skipped as too large: %d", f.tooLarge)
	}
	return f.conn.Close()
}
