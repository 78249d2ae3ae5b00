package gateway

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxSources bounds the queues and KPI topics of one socket.
const maxSources = 1024

// subscriber serves a SUB or XSUB socket.
type subscriber struct {
	g    *Gateway
	conn *zmtp.Conn
	taps map[string]*tap // by queue
	// watches has the function that stops each queue's KPIs.
	watches map[string]func()
}

func (g *Gateway) serveSubscriber(ctx context.Context, c *zmtp.Conn) error {
	s := &subscriber{g: g, conn: c, taps: map[string]*tap{}, watches: map[string]func(){}}
	defer s.close()
	var subscriptions zmtp.Subscriptions
	for {
		frames, err := c.Receive(g.config.Server.Limits().Request)
		if err != nil {
			if len(s.taps) > 0 {
				g.counts.cutOff(c, err)
			}
			return err
		}
		topic, change, err := subscriptions.Apply(frames)
		switch {
		case err != nil:
			return err
		case change == zmtp.Added:
			if err := s.add(ctx, topic); err != nil && !errors.Is(err, client.ErrRefused) { // admit logs those
				g.config.Log.Warn("the gateway ignores a subscription", "peer", c.RemoteAddr(), "cause", err)
			}
		case change == zmtp.Removed:
			s.remove(topic)
		}
	}
}

// subscription is what a topic asks for.
type subscription struct {
	queue, prefix string
	kpis          bool
	need          auth.Need
}

func parseSubscription(topic string) (subscription, error) {
	if queue, ok := strings.CutPrefix(topic, kpiTopic); ok {
		return subscription{queue: queue, kpis: true, need: auth.Observe}, checkQueue(queue)
	}
	queue, prefix, found := strings.Cut(topic, "/")
	if !found {
		return subscription{}, fmt.Errorf(`%.80q has no slash: subscribe to "QUEUE/" or "QUEUE/PREFIX"`, topic)
	}
	return subscription{queue: queue, prefix: prefix, need: auth.Subscribe}, checkQueue(queue)
}

func (s *subscriber) add(ctx context.Context, topic string) error {
	wanted, err := parseSubscription(topic)
	if err != nil {
		return err
	}
	if t, ok := s.taps[wanted.queue]; ok && !wanted.kpis {
		s.g.feeds.add(t, wanted.queue, wanted.prefix)
		return nil
	}
	if err := s.g.admit(s.conn, wanted.need, wanted.queue); err != nil {
		return err
	}
	switch {
	case len(s.taps)+len(s.watches) >= maxSources:
		return fmt.Errorf("a socket may subscribe to %d queues: use another for %q", maxSources, wanted.queue)
	case wanted.kpis:
		s.watches[wanted.queue] = s.g.watchKPIs(ctx, s.conn, wanted.queue)
	default:
		s.taps[wanted.queue] = &tap{conn: s.conn, prefixes: map[string]bool{}}
		s.g.feeds.add(s.taps[wanted.queue], wanted.queue, wanted.prefix)
	}
	return nil
}

func (s *subscriber) remove(topic string) {
	unwanted, err := parseSubscription(topic)
	switch stop, t := s.watches[unwanted.queue], s.taps[unwanted.queue]; {
	case err != nil:
	case unwanted.kpis && stop != nil:
		stop()
		delete(s.watches, unwanted.queue)
	case !unwanted.kpis && t != nil && s.g.feeds.remove(t, unwanted.prefix):
		s.g.feeds.close(t)
		delete(s.taps, unwanted.queue)
	}
}

func (s *subscriber) close() {
	for _, stop := range s.watches {
		stop()
	}
	for _, t := range s.taps {
		s.g.feeds.close(t)
	}
}
