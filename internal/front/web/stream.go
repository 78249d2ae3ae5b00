package web

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// This file has the route that sends a queue's messages as server-sent events.

const (
	maxStreams = 64
	// previewsPerSecond is how many messages a preview has, which is about what a page can show.
	previewsPerSecond = 50
	// pingSeconds is how often a stream has a comment, so that proxies keep it open and a dead peer is noticed.
	pingSeconds = 15
)

// eventStream writes what one subscriber receives.
type eventStream struct {
	w       *replyWriter
	sub     *client.Subscriber
	preview bool
}

// stream subscribes as a lossy subscriber, so that a slow reader cannot slow a transient queue. It takes the
// next message only when it has written the last.
func (s *Server) stream(c apiRequest) (any, error) {
	query, err := c.query("from", "prefix", "match", "preview")
	if err != nil {
		return nil, err
	}
	from, fromErr := parseStartOrPosition("from", cmp.Or(c.request.Header.Get("Last-Event-ID"), query.Get("from"), "now"))
	prefixes, patterns, keysErr := parseKeys(query)
	preview, previewErr := c.flag("preview")
	if err := cmp.Or(fromErr, keysErr, previewErr); err != nil {
		return nil, err
	}
	if !s.streams.TryAcquire(1) {
		return nil, bsonproto.Failf(client.ReasonBusy, "this host has %d streams open: close one, or ask another host", maxStreams)
	}
	defer s.streams.Release(1)
	sub, err := c.SubscribeWith(c.ctx, client.SubscriberConfig{Queue: c.name, Prefixes: prefixes, Patterns: patterns, From: from, Lossy: true})
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Close() }() // Only a named subscriber can fail to close.
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()

	c.writer.Header().Set("X-Accel-Buffering", "no")
	events := eventStream{c.beginReply("text/event-stream"), sub, preview}
	for second := 0; ctx.Err() == nil && events.w.err == nil; second++ {
		if second%pingSeconds == 0 {
			events.w.allow(0)
			events.w.printf(": ping\n")
			events.endEvent()
		}
		if err := events.sendForASecond(ctx); err != nil {
			events.send("failure", errorReply{err.Error()})
			events.w.flush()
			break
		}
	}
	return replied{}, nil
}

func (e eventStream) sendForASecond(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var count int64
	err := e.sub.Handle(ctx, func(m client.Message, gap *client.Gap) error {
		if gap != nil {
			e.send("gap", gapJSON(*gap))
			return e.w.err
		}
		count++
		if !e.preview {
			e.w.printf("data: ")
			e.w.message(m)
			e.w.printf("\n")
			e.endEvent()
		} else if count <= previewsPerSecond {
			e.send("message", previewOf(m))
		}
		return e.w.err
	})
	if e.preview && count > previewsPerSecond {
		e.send("gap", gapJSON{Dropped: count - previewsPerSecond})
	}
	e.w.allow(0)
	e.w.flush()
	if err == nil && ctx.Err() == nil {
		return errors.New("the subscription has ended, since the login is no longer valid or roqd is stopping")
	}
	return err
}

func (e eventStream) send(event string, doc any) {
	e.w.allow(0)
	e.w.printf("event: %s\ndata: %s\n", event, e.w.marshal(doc))
	e.endEvent()
}

// endEvent gives the event the position after it, and sends it unless another is about to follow.
func (e eventStream) endEvent() {
	if position := e.sub.Position().String(); position != "" {
		e.w.printf("id: %s\n", position)
	}
	e.w.printf("\n")
	if !e.sub.Buffered() {
		e.w.flush()
	}
}
