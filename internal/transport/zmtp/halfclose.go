package zmtp

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/transport/curve"
)

const (
	// readAllLimit is how long a sender that is ahead of its reader is given to empty its buffers.
	readAllLimit = 2500 * time.Millisecond
	// libzmqBatch is how much libzmq reads or writes in one turn of its event loop.
	libzmqBatch = 8192
)

// EndWritesWhen calls EndWrites once stopping ends, unless cancel comes first. A ZeroMQ socket that
// sees our end of the stream keeps its later messages for its next connection, while we read those
// that are on their way. It drops one that it has half sent, so the end is timed to fall between two.
func (c *Conn) EndWritesWhen(stopping context.Context) (cancel func() bool) {
	return context.AfterFunc(stopping, func() {
		if c.takesPings && c.heartbeats != nil && c.heartbeats.readAll() {
			c.out.direct.cork() // The end of the stream must arrive with the last PING.
			_ = c.Write(c.flushingPings())
		}
		_ = c.EndWrites(c.life) // After either failure, the connection is closed anyway.
	})
}

// readAll reads ahead until the socket is empty, and reports whether that happened in time.
func (h *heartbeats) readAll() bool {
	for began := time.Now(); h.conn.out.direct.unread() > 0; {
		if time.Since(began) > readAllLimit {
			return false
		}
		if h.read(maxAhead) == 0 {
			time.Sleep(time.Millisecond)
		}
	}
	return true
}

// flushingPings returns commands that leave libzmq between two messages when it has read them.
//
// libzmq writes a batch for each PING. Once it finds no message waiting, it looks for none until a later
// turn of its event loop, and meets the end of the stream before that. The first turns empty a backlog.
// The one without PINGs has it look again, so that this does not fall to the last turn.
func (c *Conn) flushingPings() []byte {
	overhead := 0
	if c.curve != nil {
		overhead = curve.Overhead
	}
	const padName, leastPad = "PAD", 512 // Peers ignore a command that they do not know.
	ping := appendCommand(nil, "PING", []byte{0, 0})
	turn := func(pings int) []byte {
		rest := libzmqBatch - pings*(len(ping)+overhead)
		return appendCommand(bytes.Repeat(ping, pings), padName, make([]byte, rest-framing.LongHeader-overhead-1-len(padName)))
	}
	most := (libzmqBatch - leastPad) / (len(ping) + overhead)
	// The last turn is short, or it might fill a packet, and leave before the end of the stream.
	return slices.Concat(turn(most), turn(most), turn(0), bytes.Repeat(ping, most))
}
