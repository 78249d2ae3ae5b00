package gateway

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/auth"
)

func (d *dealer) replay(ctx context.Context, to replier, args [][]byte) error {
	if len(args) != 2 {
		return errors.New("REPLAY takes queue/prefix and where to begin")
	}
	queue, prefix, err := splitTopic(args[0])
	if err != nil {
		return err
	}
	if err := d.g.admit(d.conn, auth.Subscribe, string(queue)); err != nil {
		return err
	}
	config := client.SubscriberConfig{Queue: string(queue)}
	if len(prefix) > 0 {
		config.Prefixes = []string{string(prefix)}
	}
	if config.From, err = parseStart(string(args[1])); err != nil {
		return err
	}
	return d.start(ctx, to, "REPLAY", &d.replaying, func() error { return d.runReplay(ctx, to, config) })
}

func parseStart(text string) (client.Start, error) {
	var position client.Position
	switch at, err := time.Parse(time.RFC3339, text); {
	case text == "start":
		return client.FromStart, nil
	case err == nil:
		return client.FromTime(at), nil
	case text == "now", text != "" && position.UnmarshalText([]byte(text)) == nil:
		return position, nil
	}
	return nil, fmt.Errorf("cannot begin at %.80q: give start, now, an RFC 3339 time or a position", text)
}

func (d *dealer) runReplay(ctx context.Context, to replier, config client.SubscriberConfig) (err error) {
	c, err := d.g.cluster.connect(ctx)
	if err != nil {
		return err
	}
	sub, err := c.SubscribeWith(ctx, config)
	if err != nil {
		return err
	}
	out := batch{conn: d.conn}
	defer func() { err = errors.Join(err, out.flushUnless(ctx, false), sub.Close()) }()
	if sub.Position().String() == "" {
		return fmt.Errorf("queue %q is transient, and stores nothing to replay: use a durable queue, or a SUB socket", config.Queue)
	}
	if err := to.send(ctx, "READY"); err != nil {
		return err
	}
	return sub.Handle(ctx, func(m client.Message, gap *client.Gap) error {
		if gap != nil {
			d.g.counts.gap(gap, 1, "queue", config.Queue, "peer", d.conn.RemoteAddr())
			to.add(&out, "GAP", []byte(gapSize(gap)))
		} else {
			to.begin(&out, "MSG", true)
			out.addMessage(config.Queue, m.Key, m.Payload, true)
			out.add([]byte(sub.Position().String()))
			d.g.counts.out.Add(1)
		}
		return out.flushUnless(ctx, sub.Buffered())
	})
}

func gapSize(gap *client.Gap) string {
	if gap.Unknown {
		return "unknown"
	}
	return strconv.FormatInt(gap.Dropped, 10)
}
