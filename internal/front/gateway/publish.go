package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// A reply to a REQ socket begins with one of these frames.
const (
	replyOK      = "0"
	replyFailure = "1101"
)

// sender publishes the messages of one connection.
type sender struct {
	g        *Gateway
	conn     *zmtp.Conn
	caller   *auth.Caller
	refusals map[string]error // by queue, and nil where the caller may publish
	// rightsChanges is the caller's count of changes when refusals and last were checked.
	rightsChanges int64
	// last is the publisher of the last message, so that a run of messages to one queue needs one check and one look-up.
	last *relay.Publisher
	// absences is set for a PUSH, which is held back where other sockets get a failure.
	absences *absences
}

func (g *Gateway) newSender(c *zmtp.Conn) sender {
	s := sender{g: g, conn: c, caller: server.Caller(c)}
	if c.Peer() == zmtp.Push {
		s.absences = &absences{}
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

func checkQueue(name string) error { return malformed(bsonproto.CheckQueueName(name)) }

func wrongFrames(n int) error {
	return fmt.Errorf("%w: send two frames, queue/key and payload, not %d", errMalformed, n)
}

// publish hands a message to its queue's shared publisher. A message that is not taken is counted and logged.
func (s *sender) publish(ctx context.Context, topic, payload []byte) (client.Receipt, error) {
	return s.publishWith(ctx, topic, client.Outgoing{Payload: payload})
}

// publishWith is publish for a message with attributes. Its key is the one in topic.
func (s *sender) publishWith(ctx context.Context, topic []byte, m client.Outgoing) (client.Receipt, error) {
	queue, key, err := splitTopic(topic)
	if err != nil {
		return client.Receipt{}, s.discard(err)
	}
	m.Key = key
	s.forgetOldRights()
	for {
		if s.last == nil || s.last.Queue != string(queue) {
			s.last, err = s.publisher(ctx, queue)
			if err != nil {
				return client.Receipt{}, s.discard(err)
			}
		}
		switch receipt, err := s.last.Publish(ctx, m); {
		case err == nil:
			s.g.counts.in.Add(1)
			return receipt, nil
		case !errors.Is(err, relay.ErrRetired):
			return receipt, s.discard(err)
		}
		s.last = nil
	}
}

// publisher checks the connection's right to publish. All users share the publishers, so there must be
// no other way to one.
func (s *sender) publisher(ctx context.Context, queue []byte) (*relay.Publisher, error) {
	if err := s.checkPublishRight(queue); err != nil {
		return nil, err
	}
	if s.absences != nil {
		return s.holdUntilOpen(ctx, queue)
	}
	return s.g.relay.Publishers.Get(ctx, queue)
}

// discard counts and logs one message, and returns the cause.
func (s *sender) discard(cause error) error {
	s.g.countUndeliverable(1, cause, "peer", s.conn.RemoteAddr())
	return cause
}

// messageLimit is the most that a message may take on the wire.
func (g *Gateway) messageLimit() int { return g.config.Server.Limits().Message + wire.Overhead }

// isOverLimit reports whether a read has failed at a message that is over a limit, and can be skipped.
func isOverLimit(err error) bool {
	return errors.Is(err, zmtp.ErrTooLarge) || errors.Is(err, zmtp.ErrTooManyFrames)
}

// servePusher publishes the messages of a PUSH, PUB or XPUB socket straight from the read buffer. While
// a publisher is full it reads nothing, which is how back-pressure reaches the socket.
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
			_ = s.discard(err) // This socket cannot be told.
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

// push handles one message or ZMTP command, and fails only for a broken command.
// A bad message is counted, since its socket cannot be told.
func (s *sender) push(ctx context.Context, layout *zmtp.Layout, chunk []byte) (err error) {
	switch {
	case layout.Command:
		_, err = s.conn.HandleCommand(layout.Frame(chunk, 0))
	case layout.Frames == 2:
		_, _ = s.publish(ctx, layout.Frame(chunk, 0), layout.Frame(chunk, 1)) // A failure is counted there.
	default:
		_ = s.discard(wrongFrames(layout.Frames))
	}
	return err
}

// receive returns the next message. If that is over a limit, it returns only the first frames, and says why in fault.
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
	defer context.AfterFunc(g.stopping, func() { c.SetReadDeadline(time.Now()) })()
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

// request publishes the message of a REQ socket, and waits for its confirm.
func (s *sender) request(ctx context.Context, body [][]byte, fault error) error {
	if fault != nil {
		return s.discard(fault)
	}
	if len(body) != 2 {
		return s.discard(wrongFrames(len(body)))
	}
	receipt, err := s.publish(ctx, body[0], body[1])
	if err != nil {
		return err
	}
	return receipt.Wait(ctx)
}

const (
	// absenceLimit is how long a PUSH is held back for a queue that does not exist.
	absenceLimit = time.Minute
	maxAbsences  = 256
)

// absences holds the queues that one connection has sent to, and that do not exist.
type absences struct{ byQueue map[string]absence }

// absence is when a queue was first found missing, and when last.
type absence struct{ first, last time.Time }

// worthWaiting reports whether a message should wait for its queue. Once absenceLimit has passed,
// later messages do not wait, or each would delay the connection's other queues for as long again.
func (all *absences) worthWaiting(queue string, now time.Time) bool {
	a, known := all.byQueue[queue]
	if !known || now.Sub(a.last) > absenceLimit {
		a.first = now
	}
	if !known && (all.byQueue == nil || len(all.byQueue) >= maxAbsences) {
		all.byQueue = map[string]absence{}
	}
	a.last = now
	all.byQueue[queue] = a
	return now.Sub(a.first) < absenceLimit
}

// holdUntilOpen returns a queue's publisher for a PUSH. That socket cannot be told of a failure, so it is
// held back for as long as the queue exists.
func (s *sender) holdUntilOpen(ctx context.Context, queue []byte) (*relay.Publisher, error) {
	for logged := false; ; logged = true {
		change := s.g.relay.NextChange()
		p, err := s.g.relay.RetryingPublishers.Get(ctx, queue)
		switch {
		case err == nil:
			delete(s.absences.byQueue, p.Queue)
			return p, nil
		case ctx.Err() != nil, errors.Is(err, relay.ErrStopping), errors.Is(err, client.ErrRefused):
			return nil, err
		case errors.Is(err, client.ErrNoQueue) && !s.absences.worthWaiting(string(queue), time.Now()):
			return nil, err
		case !logged:
			s.g.config.Log.Warn("the gateway holds a PUSH back until its queue takes messages", "peer", s.conn.RemoteAddr(), "cause", err)
		}
		select {
		case <-change:
		case <-time.After(relay.FailureLifetime):
		case <-ctx.Done():
		case <-s.conn.Closed():
			return nil, err
		}
	}
}
