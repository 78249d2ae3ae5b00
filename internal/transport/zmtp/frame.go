// Package zmtp speaks ZeroMQ's wire protocol, versions 3.1, 3.0 and 2.0, with a bound on everything
// that a peer can make it hold. It has connections, not ZeroMQ's sockets, and knows no user or command
// of RoQ: package server decides who is let in.
package zmtp

import (
	"fmt"

	"github.com/roq-go/roq/internal/message/framing"
)

// Errors for bytes that are not an acceptable message. Only [Conn.SkipMessage] reads past the first two.
var (
	ErrTooLarge      = framing.ErrTooLarge
	ErrTooManyFrames = framing.ErrTooManyFrames
	ErrMalformed     = framing.ErrMalformed
)

// Layout locates one message in a buffer.
type Layout = framing.Layout

func appendCommand(dst []byte, name string, body []byte) []byte {
	dst = framing.AppendFlags(dst, framing.FlagCommand, 1+len(name)+len(body))
	return append(append(append(dst, byte(len(name))), name...), body...)
}

func splitCommand(frame []byte) (name string, body []byte, err error) {
	name, body, _ = cutShortString(frame) // Without a whole name, that is empty.
	if name == "" {
		return "", nil, fmt.Errorf("%w: a command without a name", ErrMalformed)
	}
	return name, body, nil
}
