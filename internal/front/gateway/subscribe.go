package gateway

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxSources bounds the queues and KPI topics of one socket.
const maxSources = 1024

// subscriber serves a SUB or XSUB socket.
type subscriber struct {
	g      *Gateway
	conn   *zmtp.Conn
	queues map[string]*relay.Subscription
	// watches has the function that stops each queue's KPIs.
	watches map[string]func()
}

func (g *Gateway) serveSubscriber(ctx context.Context, c *zmtp.Conn) error {
	s := &subscriber{g: g, conn: c, queues: map[string]*relay.Subscription{}, watches: map[string]func(){}}
	defer s.close()
	var subscriptions zmtp.Subscriptions
	for {
		frames, err := c.Receive(g.config.Server.Limits().Request)
		if err != nil {
			if len(s.queues) > 0 {
				g.countCutOff(c, err)
			}
			return err
		}
		topic, change, err := subscriptions.Apply(frames)
		switch {
		case err != nil:
			return err
		case change == zmtp.Added:
			if err := s.add(ctx, topic); err != nil && !errors.Is(err, client.ErrRefused) { // checkRight logs refusals.
				g.config.Log.Warn("the gateway ignores a subscription", "peer", c.RemoteAddr(), "cause", err)
			}
		case change == zmtp.Removed:
			s.remove(topic)
		}
	}
}

// source is what a topic asks for: the keys of a queue that have a prefix, or the KPIs of a queue.
type source struct {
	queue, prefix string
	kpis          bool
	need          auth.Need
}

func parseSource(topic string) (source, error) {
	if queue, ok := strings.CutPrefix(topic, kpiTopic); ok {
		return source{queue: queue, kpis: true, need: auth.Observe}, checkQueue(queue)
	}
	queue, prefix, found := strings.Cut(topic, "/")
	if !found {
		return source{}, fmt.Errorf(`%.80q has no slash: subscribe to "QUEUE/" or "QUEUE/PREFIX"`, topic)
	}
	return source{queue: queue, prefix: prefix, need: auth.Subscribe}, checkQueue(queue)
}

func (s *subscriber) add(ctx context.Context, topic string) error {
	wanted, err := parseSource(topic)
	if err != nil {
		return err
	}
	if existing, ok := s.queues[wanted.queue]; ok && !wanted.kpis {
		existing.Add(wanted.prefix)
		return nil
	}
	if err := s.g.checkRight(s.conn, wanted.need, wanted.queue); err != nil {
		return err
	}
	switch {
	case len(s.queues)+len(s.watches) >= maxSources:
		return fmt.Errorf("a socket may subscribe to %d queues: use another for %q", maxSources, wanted.queue)
	case wanted.kpis:
		s.watches[wanted.queue] = s.g.watchKPIs(ctx, s.conn, wanted.queue)
	default:
		s.queues[wanted.queue] = s.g.relay.Subscribe(s.conn, wanted.queue, wanted.prefix)
	}
	return nil
}

func (s *subscriber) remove(topic string) {
	unwanted, err := parseSource(topic)
	switch stop, existing := s.watches[unwanted.queue], s.queues[unwanted.queue]; {
	case err != nil:
	case unwanted.kpis && stop != nil:
		stop()
		delete(s.watches, unwanted.queue)
	case !unwanted.kpis && existing != nil:
		if empty := existing.Remove(unwanted.prefix); empty {
			existing.Close()
			delete(s.queues, unwanted.queue)
		}
	}
}

func (s *subscriber) close() {
	for _, stop := range s.watches {
		stop()
	}
	for _, subscription := range s.queues {
		subscription.Close()
	}
}
