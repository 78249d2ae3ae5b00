package gateway

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxSources bounds the queues and KPI topics of one socket.
const maxSources = 1024

// subscriber serves a SUB or XSUB socket.
type subscriber struct {
	g      *Gateway
	conn   *zmtp.Conn
	caller *auth.Caller

	mu sync.Mutex
	// allowed says of each topic that the socket asks for whether its user has the right. It is nil if the caller is no user.
	allowed map[string]bool
	queues  map[string]*relay.Subscription
	// watches has the function that stops each queue's KPIs.
	watches map[string]func()
}

func (g *Gateway) serveSubscriber(ctx context.Context, c *zmtp.Conn) error {
	s := &subscriber{g: g, conn: c, caller: server.Caller(c), queues: map[string]*relay.Subscription{}, watches: map[string]func(){}}
	defer s.close()
	if s.caller.IsUser() {
		s.allowed = map[string]bool{}
		defer s.followRights(ctx)()
	}
	var subscriptions zmtp.Subscriptions
	for {
		frames, err := c.Receive(g.config.Server.Limits().Request)
		if err != nil {
			if s.readsAQueue() {
				g.countCutOff(c, err)
			}
			return err
		}
		topic, change, err := subscriptions.Apply(frames)
		if err != nil {
			return err
		}
		s.mu.Lock()
		switch change {
		case zmtp.Added:
			s.add(ctx, topic)
		case zmtp.Removed:
			s.remove(topic)
			delete(s.allowed, topic)
		case zmtp.Unchanged:
		}
		s.mu.Unlock()
	}
}

func (s *subscriber) readsAQueue() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.queues) > 0
}

// followRights starts and stops single topics as the user gains and loses the right to them, until stop is
// called. The socket stays connected, so its other topics miss nothing.
func (s *subscriber) followRights(ctx context.Context) (stop func()) {
	changed := notify.NewSignal()
	stopWatching := s.caller.OnChange(changed.Notify)
	following, cancel := context.WithCancel(ctx)
	var follower sync.WaitGroup
	follower.Go(func() {
		for changed.Wait(following) {
			s.recheck(ctx)
		}
	})
	return func() {
		stopWatching()
		cancel()
		follower.Wait()
	}
}

func (s *subscriber) recheck(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for topic, was := range s.allowed {
		wanted, _ := parseSource(topic) // Only topics that parse are listed.
		if s.caller.May(wanted.need, wanted.queue) == was {
			continue
		}
		if was {
			s.remove(topic)
		}
		s.add(ctx, topic) // This logs a refusal too, and notes it.
	}
}

// add serves a topic, or logs why it does not.
func (s *subscriber) add(ctx context.Context, topic string) {
	if err := s.open(ctx, topic); err != nil && !errors.Is(err, client.ErrRefused) { // countRefusedRead logs refusals.
		s.g.config.Log.Warn("the gateway ignores a subscription", "peer", s.conn.RemoteAddr(), "cause", err)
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

func (s *subscriber) open(ctx context.Context, topic string) error {
	wanted, err := parseSource(topic)
	if err != nil {
		return err
	}
	refusal := s.g.countRefusedRead(s.conn, s.caller.Check(wanted.need, wanted.queue))
	if s.allowed != nil {
		s.allowed[topic] = refusal == nil
	}
	switch existing := s.queues[wanted.queue]; {
	case refusal != nil:
		return refusal
	case existing != nil && !wanted.kpis:
		existing.Add(wanted.prefix)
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
