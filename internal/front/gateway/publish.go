package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// The first frame of the reply to a REQ socket.
const (
	replyOK      = "0"
	replyFailure = "1101"
)

// sender publishes the messages of one connection.
type sender struct {
	g       *Gateway
	conn    *zmtp.Conn
	permits permits
	last    *outlet // saves checking and looking up a run of messages to one queue
	// absences is set for a PUSH, which is held back where other sockets get a failure.
	absences *absences
}

func (g *Gateway) newSender(c *zmtp.Conn) sender {
	s := sender{g: g, conn: c, permits: permits{caller: server.Caller(c)}}
	if c.Peer() == zmtp.Push {
		s.absences = &absences{limit: absenceLimit}
	}
	return s
}

// splitTopic splits "queue/rest" at its first slash.
func splitTopic(topic []byte) (queue, rest []byte, err error) {
	queue, rest, found := bytes.Cut(topic, []byte("/"))
	if !found {
		return nil, nil, fmt.Errorf("%w: %.80q has no slash; begin with the queue's name and a slash", errMalformed, topic)
	}
	return queue, rest, nil
}

func checkQueue(name string) error {
	if err := bsonproto.CheckQueueName(name); err != nil {
		return fmt.Errorf("%w: %w", errMalformed, err)
	}
	return nil
}

func wrongFrames(n int) error {
	return fmt.Errorf("%w: send two frames, queue/key and payload, not %d", errMalformed, n)
}

// publish hands a message to its queue's outlet. One that is not taken is counted and logged.
func (s *sender) publish(ctx context.Context, topic, payload []byte) (receipt, error) {
	queue, key, err := splitTopic(topic)
	for err == nil {
		if s.last == nil || s.last.queue != string(queue) {
			if s.last, err = s.outlet(ctx, queue); err != nil {
				break
			}
		}
		var r receipt
		if r, err = s.last.publish(ctx, key, payload); err == nil {
			s.g.counts.in.Add(1)
			return r, nil
		}
		if errors.Is(err, errRetired) {
			err, s.last = await(ctx, s.last.done), nil
		}
	}
	return receipt{}, s.discard(err)
}

// outlet is a connection's only way to an outlet, which all users share.
func (s *sender) outlet(ctx context.Context, queue []byte) (*outlet, error) {
	if err := s.permits.check(queue); err != nil {
		return nil, err
	}
	if s.absences != nil {
		return s.holdUntilOpen(ctx, queue)
	}
	return s.g.outlets.get(ctx, queue)
}

// discard counts and logs one message, and returns the cause.
func (s *sender) discard(cause error) error {
	s.g.counts.undeliverable(1, cause, "peer", s.conn.RemoteAddr())
	return cause
}

// messageLimit is the most that a message may take on the wire.
func (g *Gateway) messageLimit() int { return g.config.Server.Limits().Message + wire.Overhead }

// isOverLimit tells the errors of a read after which the message can be skipped.
func isOverLimit(err error) bool {
	return errors.Is(err, zmtp.ErrTooLarge) || errors.Is(err, zmtp.ErrTooManyFrames)
}

// servePusher reads a PUSH, PUB or XPUB socket in place. While an outlet is full it reads nothing,
// which is how back-pressure reaches the socket.
func (g *Gateway) servePusher(ctx context.Context, c *zmtp.Conn) error {
	if err := c.SubscribeToAll(); err != nil {
		return err
	}
	defer c.EndWritesWhen(g.stopping)()
	s, limit := g.newSender(c), g.messageLimit()
	var layout zmtp.Layout
	for {
		complete, err := c.Scan(&layout, limit)
		switch {
		case isOverLimit(err):
			_ = s.discard(err) // this socket cannot be told
			_, err = c.SkipMessage()
		case err != nil:
		case !complete:
			err = c.Fill(layout.Size)
		default:
			err = s.push(ctx, &layout, c.Buffered())
			c.Consume(layout.Size)
		}
		if errors.Is(err, io.ErrUnexpectedEOF) {
			_ = s.discard(err) // ZeroMQ does not send that message again.
		}
		if err != nil {
			return err
		}
	}
}

// push fails only for a broken command. A bad message is counted, since its socket cannot be told.
func (s *sender) push(ctx context.Context, layout *zmtp.Layout, chunk []byte) (err error) {
	switch {
	case layout.Command:
		_, err = s.conn.HandleCommand(layout.Frame(chunk, 0))
	case layout.Frames == 2:
		_, _ = s.publish(ctx, layout.Frame(chunk, 0), layout.Frame(chunk, 1))
	default:
		_ = s.discard(wrongFrames(layout.Frames))
	}
	return err
}

// receive returns the next message. Of one over a limit, it returns the first frames and the fault.
func (s *sender) receive() (frames [][]byte, fault, err error) {
	frames, err = s.conn.Receive(s.g.messageLimit())
	if isOverLimit(err) {
		fault = err
		frames, err = s.conn.SkipMessage()
	}
	return frames, fault, err
}

// serveRequester answers each message of a REQ socket once it is confirmed.
func (g *Gateway) serveRequester(ctx context.Context, c *zmtp.Conn) error {
	s := g.newSender(c)
	for {
		frames, fault, err := s.receive()
		if err != nil {
			return err
		}
		end := 1 + slices.IndexFunc(frames, func(frame []byte) bool { return len(frame) == 0 })
		reply := [][]byte{[]byte(replyOK)}
		if err := s.request(ctx, frames[end:], fault); err != nil {
			reply = [][]byte{[]byte(replyFailure), []byte(err.Error())}
		}
		if err := send(ctx, c, slices.Concat(frames[:end], reply)...); err != nil {
			return err
		}
	}
}

func (s *sender) request(ctx context.Context, body [][]byte, fault error) error {
	if fault != nil {
		return s.discard(fault)
	}
	if len(body) != 2 {
		return s.discard(wrongFrames(len(body)))
	}
	r, err := s.publish(ctx, body[0], body[1])
	if err != nil {
		return err
	}
	return r.await(ctx)
}
