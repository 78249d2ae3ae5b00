package exchange

import (
	"context"
	"encoding/binary"
	"strings"
	"unicode/utf16"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxNameBytes bounds what is kept of a plain publisher's ID.
const maxNameBytes = 512

// plainPublisher reads one stock ZeroMQ socket on the front port.
type plainPublisher struct {
	publisher
	x      *Exchange
	layout message.Layout
	named  bool
}

func (x *Exchange) servePlainPublisher(ctx, draining context.Context, c *zmtp.Conn) error {
	if err := c.SubscribeToAll(); err != nil {
		return err
	}
	p := &plainPublisher{publisher: publisher{conn: c, plain: true}, x: x}
	x.plain.hadPublisher.Store(true)
	x.clients.addPublisher(&p.publisher)
	defer x.clients.removePublisher(&p.publisher)
	select {
	case <-x.opened.Done():
	case <-draining.Done():
	}
	defer c.EndWritesWhen(draining)()
	for {
		if err := p.step(ctx); err != nil {
			return err
		}
	}
}

// step handles what is at the start of the connection's buffer: as a rule, a whole chunk of messages.
func (p *plainPublisher) step(ctx context.Context) error {
	x, layout := p.x, &p.layout
	complete, err := p.conn.Scan(&layout.Layout, x.maxPayload+wire.Overhead)
	if err != nil {
		return err
	}
	if !complete {
		return p.conn.Fill(layout.Size)
	}
	chunk, size := p.conn.Buffered(), layout.Size
	switch {
	case layout.Command:
		_, err = p.conn.HandleCommand(layout.Frame(chunk, 0))
	case layout.Valid(x.maxPayload):
		if !p.named {
			p.named = true
			x.clients.setName(&p.publisher, publisherName(layout.Publisher(chunk)))
		}
		size, err = x.backend.publishPlain(ctx, &p.publisher, chunk)
	case p.lacksID():
		size, err = p.publishWithEmptyID(ctx, chunk)
	default:
		// Closing would also lose the good messages behind this one, and the socket could not tell why.
		x.malformed.Add(1)
		x.config.Log.Warn("discarded a malformed message", "peer", p.conn.RemoteAddr(), "cause", layout.Fault(x.maxPayload))
	}
	p.conn.Consume(size)
	return err
}

// lacksID reports whether the scanned message is a key and a payload, and would be valid with an empty ID.
func (p *plainPublisher) lacksID() bool {
	return p.layout.Frames == 2 && p.layout.FrameSize(1) <= p.x.maxPayload &&
		p.layout.Size+framing.ShortHeader <= p.x.maxPayload+wire.Overhead
}

// publishWithEmptyID publishes the two-frame messages at the start of chunk, and returns their size.
func (p *plainPublisher) publishWithEmptyID(ctx context.Context, chunk []byte) (size int, err error) {
	buffer := getBuffer(0)
	defer buffer.release()
	batch := message.Batch{Bytes: buffer.bytes}
	for complete := true; complete && p.lacksID(); {
		batch.Append(p.layout.Frame(chunk[size:], 0), nil, p.layout.Frame(chunk[size:], 1))
		size += p.layout.Size
		complete, _ = p.layout.Scan(chunk[size:], len(chunk)) // The next step meets any error again.
	}
	buffer.bytes = batch.Bytes
	_, err = p.x.backend.publishPlain(ctx, &p.publisher, batch.Bytes)
	return size, err
}

// publisherName reads an ID frame, which the Java client writes in UTF-16BE and others in UTF-8.
func publisherName(frame []byte) string {
	frame = frame[:min(len(frame), maxNameBytes)]
	if len(frame) == 0 || len(frame)%2 != 0 || frame[0] != 0 {
		return strings.ToValidUTF8(string(frame), "\uFFFD")
	}
	units := make([]uint16, len(frame)/2)
	for i := range units {
		units[i] = binary.BigEndian.Uint16(frame[2*i:])
	}
	return string(utf16.Decode(units))
}
