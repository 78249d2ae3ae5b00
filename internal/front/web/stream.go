package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	pingSeconds     = 15
	lastEventHeader = "Last-Event-ID"
	// namedStreamTime ends a named stream. Its reader then says what it has handled by connecting again, and one that has
	// vanished without a trace frees the name.
	namedStreamTime = 30 * time.Second
	// reconnectMillis is how long a browser waits before it does so.
	reconnectMillis = 250
)

// eventStream writes what one subscriber receives.
type eventStream struct {
	w       *replyWriter
	sub     *client.Subscriber
	preview bool
	named   bool
}

// stream subscribes as a lossy subscriber, so that a slow reader cannot slow a transient queue. It takes the
// next message only when it has written the last.
func (s *Server) stream(c apiRequest) (any, error) {
	config, preview, err := parseStream(c)
	if err != nil {
		return nil, err
	}
	if !s.streams.TryAcquire(1) {
		return nil, bsonproto.Failf(client.ReasonBusy, "this host has %d streams open: close one, or ask another host", maxStreams)
	}
	defer s.streams.Release(1)
	ctx, cancel := s.untilStopping(c.ctx)
	defer cancel()
	sub, err := c.SubscribeWith(ctx, config)
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Close() }() // It has no position to store, since it marks nothing as handled.
	if config.Name != "" {
		defer time.AfterFunc(namedStreamTime, cancel).Stop()
	}

	events := eventStream{c.beginEvents(config.Name != ""), sub, preview, config.Name != ""}
	for second := 0; ctx.Err() == nil && events.w.err == nil; second++ {
		if second%pingSeconds == 0 {
			events.w.allow(0)
			events.w.printf(": ping\n")
			events.endEvent()
		}
		err := events.sendForASecond(ctx)
		if errors.Is(err, client.ErrDisplaced) { // Its reader connects again, as at any end of a named stream.
			break
		}
		if err != nil {
			events.send("failure", errorReply{Error: err.Error()})
			events.w.flush()
			break
		}
	}
	return replied{}, nil
}

// parseStream returns the subscriber that a request asks for. A named one commits nothing by itself, since a message
// that was written to a connection may never have been read.
func parseStream(c apiRequest) (config client.SubscriberConfig, preview bool, _ error) {
	query, err := c.query()
	if err != nil {
		return config, false, err
	}
	from, fromErr := parseStartOrPosition("from", cmp.Or(query.Get("from"), "now"))
	id := c.request.Header.Get(lastEventHeader)
	last, err := client.ParseBookmark(id)
	if err != nil {
		return config, false, fmt.Errorf("the header %s is %.100q, which is not the id of an event: give one as it came, or leave the header out", lastEventHeader, id)
	}
	if id != "" {
		from, fromErr = last.Position(), nil
	}
	prefixes, patterns, keysErr := parseKeys(query)
	preview, previewErr := c.flag("preview")
	name := query.Get("name")
	switch {
	case query.Has("name") && name == "":
		err = errors.New("name is empty: give the subscriber's, or leave it out")
	case name != "" && preview:
		err = errors.New("a named stream cannot be a preview, since its position would pass the messages that it was not sent")
	}
	config = client.SubscriberConfig{Queue: c.name, Prefixes: prefixes, Patterns: patterns, From: from, Name: name, Lossy: name == ""}
	if name != "" {
		config.Remote = &client.Remote{}
		if hasName(last) {
			config.Remote.Resume = last
		}
	}
	return config, preview, cmp.Or(err, fromErr, keysErr, previewErr)
}

// hasName reports whether a bookmark was taken under a name.
func hasName(b client.Bookmark) bool { return b.String() != b.Position().String() }

func (c apiRequest) beginEvents(named bool) *replyWriter {
	c.writer.Header().Set("X-Accel-Buffering", "no")
	w := c.beginReply("text/event-stream")
	if named {
		w.printf("retry: %d\n\n", reconnectMillis)
	}
	return w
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
	more := e.sub.Buffered()
	// A standby has no place under its name yet, and must leave its reader's last ID alone.
	if b := e.sub.Bookmark(); b.String() != "" && hasName(b) == e.named {
		e.w.printf("id: %s\n", b)
	}
	e.w.printf("\n")
	if !more {
		e.w.flush()
	}
}
