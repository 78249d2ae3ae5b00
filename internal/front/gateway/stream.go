package gateway

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/security/auth"
)

// This file brings a queue's messages to a library's subscription, which has a subscriber of its own.

type subscribeRequest struct {
	Queue    string   `json:"queue"`
	Prefixes []string `json:"prefixes"`
	Patterns []string `json:"patterns"`
	From     string   `json:"from"`
	UntilEnd bool     `json:"until_end"`
	Name     string   `json:"name"`
	Resume   string   `json:"resume"`
}

type subscribeReply struct {
	Durable  bool   `json:"durable"`
	Standby  bool   `json:"standby,omitempty"`
	Trimmed  bool   `json:"trimmed,omitempty"`
	Position string `json:"position,omitempty"`
}

type gapInfo struct {
	Exchange int    `json:"exchange"`
	Dropped  int64  `json:"dropped"`
	Unknown  bool   `json:"unknown,omitempty"`
	Rewound  int64  `json:"rewound,omitempty"`
	Position string `json:"position,omitempty"`
}

func (r subscribeRequest) config() (config client.SubscriberConfig, err error) {
	config = client.SubscriberConfig{Queue: r.Queue, Prefixes: r.Prefixes, Patterns: r.Patterns, UntilEnd: r.UntilEnd, Name: r.Name}
	config.From, err = notation.ParseStartOrPosition(cmp.Or(r.From, "now"), time.Now().UTC())
	resume, resumeErr := client.ParseBookmark(r.Resume)
	switch {
	case r.Name != "":
		config.Remote, err = &client.Remote{Resume: resume}, cmp.Or(err, bsonproto.CheckSubscriberName(r.Name))
	case r.Resume != "":
		config.From = resume.Position()
	}
	return config, malformed(cmp.Or(err, resumeErr, message.CheckPatterns(r.Patterns)))
}

func (l *library) subscribe(ctx context.Context, tag []byte, args [][]byte) error {
	var r subscribeRequest
	if err := decodeOnly(args, &r); err != nil {
		return err
	}
	config, err := r.config()
	if err := cmp.Or(err, checkQueue(r.Queue)); err != nil {
		return err
	}
	if err := l.g.checkRight(l.conn, auth.Subscribe, r.Queue); err != nil {
		return err
	}
	config.Lossy = l.g.config.DropWhenSlow
	s := &subscription{tag: tag, named: r.Name != ""}
	return l.startSubscription(ctx, s, func(ctx context.Context, c *client.Client) error { return l.stream(ctx, c, s, config) })
}

// stream serves a subscription until ctx ends or it fails. A name stores what was handled before it returns.
func (l *library) stream(ctx context.Context, c *client.Client, s *subscription, config client.SubscriberConfig) error {
	var standby atomic.Bool
	if s.named {
		config.OnStandby, config.Remote.OnEnd = func() { standby.Store(true) }, s.stop
	}
	subscriber, err := c.SubscribeWith(ctx, config)
	if err != nil {
		return explainOpening(ctx, c, config, err)
	}
	s.mu.Lock()
	s.subscriber = subscriber
	s.mu.Unlock()
	opened := subscribeReply{Durable: subscriber.Durable(), Standby: standby.Load(), Trimmed: subscriber.Trimmed()}
	if !s.named {
		opened.Position = subscriber.Bookmark().String()
	}
	l.reply("OK", s.tag, encode(opened))
	err = l.forwardMessages(ctx, s, config.Queue)
	if err == nil && ctx.Err() == nil && config.UntilEnd {
		l.reply("END", s.tag)
		<-ctx.Done()
	}
	s.stop(err) // Closing the subscriber would give another cause.
	if err := subscriber.Close(); err != nil {
		return inDoubt{err}
	}
	return nil
}

// explainOpening gives a code to the failure of a position that belongs to another queue, so that no library tries it for ever.
func explainOpening(ctx context.Context, c *client.Client, config client.SubscriberConfig, cause error) error {
	position, _ := config.From.(client.Position)
	if position.QueueID() == "" || codeOf(cause, false) != codeUnavailable {
		return cause
	}
	if queue, err := c.Queue(ctx, config.Queue); err == nil && queue.ID != position.QueueID() {
		return fmt.Errorf("%w: %w", client.ErrNoQueue, cause)
	}
	return cause
}

// forwardMessages returns nil at the end that until_end asks for, and perhaps when ctx ends.
func (l *library) forwardMessages(ctx context.Context, s *subscription, queue string) error {
	var out relay.Batch
	defer out.Reset()
	err := s.subscriber.Handle(ctx, func(m client.Message, gap *client.Gap) error {
		if err := l.g.relay.Reserve(ctx, &out, m.Payload, s.subscriber.KeepAlive); err != nil {
			return err
		}
		bookmark, before := s.subscriber.Bookmark(), len(out.Bytes)
		if gap != nil {
			l.g.relay.CountGap(gap, 1, "queue", queue, "peer", l.conn.RemoteAddr())
			replier{}.add(&out, "GAP", s.tag, encode(gapInfo{gap.Exchange, gap.Dropped, gap.Unknown, gap.Rewound, bookmark.String()}))
		} else {
			info := infoOf(m)
			info.Position = bookmark.String()
			replier{}.add(&out, "MSG", s.tag, m.Key, m.Payload, encode(info))
			l.g.relay.Out.Add(1)
		}
		hasRoom := s.noteSent(sentMessage{len(out.Bytes) - before, bookmark})
		if hasRoom && !out.IsFull() && s.subscriber.Buffered() {
			return nil
		}
		if err := flush(ctx, l.conn, &out); err != nil {
			return err
		}
		return s.awaitRoom(ctx, l.g.subscribersLackMemory)
	})
	return cmp.Or(err, flush(ctx, l.conn, &out))
}

func (g *Gateway) subscribersLackMemory() bool {
	small, large := g.config.Server.Memory().Pool(memory.GatewaySubscribe).Needed()
	return small+large > 0
}
