package exchange

import (
	"bytes"
	"context"
	"encoding/binary"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxNameBytes bounds what is kept of a plain publisher's ID.
const maxNameBytes = 512

// plainPublisher reads one ZeroMQ socket on the front port.
type plainPublisher struct {
	publisher
	x      *Exchange
	conn   *zmtp.Conn
	layout zmtp.Layout
	named  bool
}

func (x *Exchange) servePlainPublisher(ctx, draining context.Context, c *zmtp.Conn) error {
	if err := c.SubscribeToAll(); err != nil {
		return err
	}
	p := &plainPublisher{publisher: publisher{plain: true}, x: x, conn: c}
	x.hadPlain.Store(true)
	x.router.join(&p.publisher)
	defer x.router.leave(&p.publisher, false)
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

// step deals with what is at the start of the buffer: as a rule, a whole chunk of messages.
func (p *plainPublisher) step(ctx context.Context) error {
	layout, router := &p.layout, p.x.router
	complete, err := p.conn.Scan(layout, router.maxPayload+wire.Overhead)
	if err != nil {
		return err
	}
	if !complete {
		return p.conn.Fill(layout.Size)
	}
	chunk, size := p.conn.Buffered(), layout.Size
	parts := message.Layout{Layout: *layout}
	switch {
	case layout.Command:
		_, err = p.conn.HandleCommand(layout.Frame(chunk, 0))
	case parts.Valid(router.maxPayload):
		if !p.named {
			p.named = true
			router.name(&p.publisher, publisherName(parts.Publisher(chunk)))
		}
		size, err = p.forward(ctx, chunk)
	case p.lacksID():
		size, err = p.forwardWithoutID(ctx, chunk)
	default:
		// Closing would also lose the good messages behind this one, and the socket could not tell why.
		p.x.malformed.Add(1)
		p.x.config.Log.Warn("discarded a malformed message", "peer", p.conn.RemoteAddr(), "cause", parts.Fault(router.maxPayload))
	}
	p.conn.Consume(size)
	return err
}

func (p *plainPublisher) forward(ctx context.Context, chunk []byte) (int, error) {
	if p.x.store != nil {
		return p.storePlain(ctx, chunk)
	}
	release, err := p.x.awaitOutgoing(ctx, len(chunk), func() error { return nil })
	if err != nil {
		return 0, err
	}
	defer release()
	for {
		size, slow, err := p.x.router.forwardPlain(&p.publisher, chunk)
		if slow == nil {
			return size, err
		}
		if err := p.x.pace(ctx, slow); err != nil {
			return 0, err
		}
	}
}

func (p *plainPublisher) lacksID() bool {
	return p.layout.Frames == 2 && p.layout.FrameSize(1) <= p.x.router.maxPayload &&
		p.layout.Size+2 <= p.x.router.maxPayload+wire.Overhead
}

// forwardWithoutID forwards the two-frame messages at the start of chunk, with an empty ID put in.
func (p *plainPublisher) forwardWithoutID(ctx context.Context, chunk []byte) (int, error) {
	scratch := borrowScratch()
	defer scratch.release()
	size := 0
	for complete := true; complete && p.lacksID(); {
		message := chunk[size:]
		scratch.bytes = zmtp.AppendMessage(scratch.bytes, p.layout.Frame(message, 0), nil, p.layout.Frame(message, 1))
		size += p.layout.Size
		complete, _ = p.layout.Scan(chunk[size:], len(chunk)) // the next step meets any error again
	}
	_, err := p.forward(ctx, scratch.bytes)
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

func (x *Exchange) servePlainSubscriber(ctx context.Context, c *zmtp.Conn) error {
	if x.store != nil {
		return x.servePlainReader(ctx, c)
	}
	s := &subscriber{conn: c, id: c.RemoteAddr(), plain: true, lossy: x.config.DropWhenSlow}
	defer x.router.detach(s)
	// It counts as attached from its first subscription: publishers let in sooner would pass it by.
	for attached := false; ; {
		frames, err := c.Receive(x.config.Server.Limits().Request)
		if err != nil {
			return err
		}
		prefix, change, err := s.prefixes.Apply(frames)
		switch {
		case attached:
			x.router.resubscribe(s, prefix, change)
		case change == zmtp.Added:
			attached, err = true, x.router.attach(s, func(int64) error { return nil })
		}
		if err != nil {
			return err
		}
	}
}

// answerLeave answers "7,ID", with which a plain publisher says that it is going.
func (x *Exchange) answerLeave(_ context.Context, request []byte) []byte {
	if name, ok := bytes.CutPrefix(request, []byte("7,")); ok && x.router.announceLeaving(string(name)) {
		return []byte(strconv.Itoa(bsonproto.ResultOK))
	}
	return refuseLeave(nil)
}

func refuseLeave(error) []byte { return []byte(strconv.Itoa(bsonproto.ResultFailure)) }
