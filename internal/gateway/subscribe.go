package gateway

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/auth"
	"github.com/roq-go/roq/internal/zmtp"
)

// maxFeeds bounds the queues and KPI topics of one socket.
const maxFeeds = 1024

// subscriber serves a SUB or XSUB socket.
type subscriber struct {
	g     *Gateway
	conn  *zmtp.Conn
	feeds map[string]*feed // by queue, or by KPI topic
}

// feed brings one queue's messages or KPIs to one socket. It reads the whole queue and filters here,
// so that one prefix can come or go without disturbing the order or the position of the others.
type feed struct {
	g       *Gateway
	conn    *zmtp.Conn
	queue   string
	filter  *filter
	cancel  context.CancelFunc
	running sync.WaitGroup

	// Where the next attempt begins, in a durable queue.
	since    time.Time
	tried    bool
	missed   bool // the queue did not exist at some time, so all of the present one is news
	queueID  string
	position client.Position
}

func (g *Gateway) serveSubscriber(ctx context.Context, c *zmtp.Conn) error {
	s := &subscriber{g: g, conn: c, feeds: map[string]*feed{}}
	defer func() {
		for _, f := range s.feeds {
			f.stop()
		}
	}()
	var subscriptions zmtp.Subscriptions
	for {
		frames, err := c.Receive(g.config.Server.Limits().Request)
		if err != nil {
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
	feed, queue, prefix string
	kpis                bool
	need                auth.Need
}

func parseSubscription(topic string) (subscription, error) {
	if queue, ok := strings.CutPrefix(topic, kpiTopic); ok {
		return subscription{feed: topic, queue: queue, kpis: true, need: auth.Observe}, checkQueue(queue)
	}
	queue, prefix, found := strings.Cut(topic, "/")
	if !found {
		return subscription{}, fmt.Errorf(`%.80q has no slash: subscribe to "QUEUE/" or "QUEUE/PREFIX"`, topic)
	}
	return subscription{feed: queue, queue: queue, prefix: prefix, need: auth.Subscribe}, checkQueue(queue)
}

func (s *subscriber) add(ctx context.Context, topic string) error {
	wanted, err := parseSubscription(topic)
	if err != nil {
		return err
	}
	if f, ok := s.feeds[wanted.feed]; ok {
		f.filter.add(wanted.prefix)
		return nil
	}
	if err := s.g.admit(s.conn, wanted.need, wanted.queue); err != nil {
		return err
	}
	if len(s.feeds) >= maxFeeds {
		return fmt.Errorf("a socket may subscribe to %d queues: use another for %q", maxFeeds, wanted.queue)
	}
	f := &feed{g: s.g, conn: s.conn, queue: wanted.queue, filter: newFilter(), since: time.Now()}
	f.filter.add(wanted.prefix)
	s.feeds[wanted.feed] = f
	relay := f.relayMessages
	if wanted.kpis {
		relay = f.relayKPIs
	}
	ctx, f.cancel = context.WithCancel(ctx)
	f.running.Go(func() {
		s.g.cluster.retry(ctx, func(c *client.Client) error { return relay(ctx, c) }, f.noteFailure)
	})
	return nil
}

func (s *subscriber) remove(topic string) {
	unwanted, err := parseSubscription(topic)
	if f, ok := s.feeds[unwanted.feed]; err == nil && ok && f.filter.remove(unwanted.prefix) {
		f.stop()
		delete(s.feeds, unwanted.feed)
	}
}

func (f *feed) stop() {
	f.cancel()
	f.running.Wait()
}

func (f *feed) noteFailure(err error) {
	log := f.g.config.Log.Debug
	if !f.tried {
		log = f.g.config.Log.Info
	}
	log("a subscription at the gateway waits for its queue", "queue", f.queue, "peer", f.conn.RemoteAddr(), "cause", err)
	f.tried = true
	f.missed = f.missed || errors.Is(err, client.ErrNoQueue)
}

// start chooses where to begin in the durable queue with this ID, so that no wait loses a message.
func (f *feed) start(queueID string) client.Start {
	switch {
	case queueID == f.queueID:
		return f.position
	case f.missed || f.queueID != "":
		return client.FromStart
	}
	return client.FromTime(f.since)
}

// relayMessages runs one subscriber to its end. While the socket is full it reads nothing, and so is
// slow in the eyes of the Exchanges.
func (f *feed) relayMessages(ctx context.Context, c *client.Client) error {
	config := client.SubscriberConfig{Queue: f.queue}
	queue, err := c.Queue(ctx, f.queue)
	switch {
	case isAbsent(err):
		return err
	case err != nil && f.tried:
		return err // without a GCM, only a start from now can use the client's cache
	case queue.Storage != nil:
		config.From = f.start(queue.ID)
	}
	sub, err := c.SubscribeWith(ctx, config)
	if err != nil {
		return err
	}
	f.g.config.Log.Debug("subscribed for a socket", "queue", f.queue, "peer", f.conn.RemoteAddr())
	out := batch{conn: f.conn}
	err = sub.Handle(ctx, func(m client.Message, gap *client.Gap) error {
		if gap != nil {
			f.g.counts.gap(f.queue, f.conn.RemoteAddr(), gap)
		} else if f.filter.matches(m.Key) {
			out.addMessage(f.queue, m.Key, m.Payload, false)
			f.g.counts.out.Add(1)
		}
		return out.flushUnless(ctx, sub.Buffered())
	})
	f.queueID, f.position = queue.ID, sub.Position()
	return errors.Join(err, out.flushUnless(ctx, false), sub.Close())
}
