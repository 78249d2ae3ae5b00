package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/security/auth"
)

func (d *dealer) replay(ctx context.Context, to replier, args [][]byte) error {
	if len(args) != 2 {
		return errors.New("REPLAY takes queue/prefix and where to begin")
	}
	queue, prefix, err := splitTopic(args[0])
	if err != nil {
		return err
	}
	if err := d.g.checkRight(d.conn, auth.Subscribe, string(queue)); err != nil {
		return err
	}
	config := client.SubscriberConfig{Queue: string(queue)}
	if len(prefix) > 0 {
		config.Prefixes = []string{string(prefix)}
	}
	config.From, err = parseStart(string(args[1]))
	if err != nil {
		return err
	}
	if d.replaying.Load() {
		return errors.New("this socket has sent REPLAY already: use another socket")
	}
	d.replaying.Store(true)
	d.tasks.Go(func() {
		err := d.runReplay(ctx, to, config)
		d.replaying.Store(false)
		if err != nil && ctx.Err() == nil {
			_ = to.send(ctx, "ERROR", []byte(err.Error())) // If the connection is broken, the reader finds out too.
		}
	})
	return nil
}

func parseStart(text string) (client.Start, error) {
	var position client.Position
	notPosition := position.UnmarshalText([]byte(text))
	switch at, err := time.Parse(time.RFC3339, text); {
	case text == "start":
		return client.FromStart, nil
	case text == "last":
		return client.FromLast, nil
	case err == nil:
		return client.FromTime(at), nil
	case text == "now", text != "" && notPosition == nil:
		return position, nil
	}
	return nil, fmt.Errorf("cannot begin at %.80q: give start, now, last, an RFC 3339 time or a position", text)
}

// runReplay closes its subscriber whenever the socket falls behind, and opens another when it has caught up.
func (d *dealer) runReplay(ctx context.Context, to replier, config client.SubscriberConfig) error {
	c, err := d.g.relay.Client(ctx)
	if err != nil {
		return err
	}
	sub, err := c.SubscribeWith(ctx, config)
	if err != nil {
		return err
	}
	if !sub.Durable() {
		err = fmt.Errorf("queue %q is transient, and stores nothing to replay: use a durable queue, or a SUB socket", config.Queue)
	} else {
		err = to.send(ctx, "READY")
	}
	if err != nil {
		return errors.Join(err, sub.Close())
	}
	for {
		err := errors.Join(d.forward(ctx, to, config.Queue, sub), sub.Close())
		if !errors.Is(err, relay.ErrBehind) {
			return err
		}
		config.From = sub.Position()
		if err := d.conn.CatchUp(ctx); err != nil {
			return err
		}
		sub, err = resume(ctx, c, config)
		if err != nil {
			return err
		}
	}
}

// resume waits for a queue that is stopped or has no leader, as a subscriber that had stayed open would.
func resume(ctx context.Context, c *client.Client, config client.SubscriberConfig) (*client.Subscriber, error) {
	for pause := backoff.Reconnect(); ; {
		sub, err := c.SubscribeWith(ctx, config)
		temporary := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, client.ErrQueueStopped) || errors.Is(err, client.ErrNoGCM)
		if !temporary || !pause.Wait(ctx) {
			return sub, err
		}
	}
}

// forward writes every message that it has read from sub before it returns, so that a replay can go on
// from the subscriber's position.
func (d *dealer) forward(ctx context.Context, to replier, queue string, sub *client.Subscriber) error {
	var out relay.Batch
	err := sub.Handle(ctx, func(m client.Message, gap *client.Gap) error {
		if gap != nil {
			d.g.relay.CountGap(gap, 1, "queue", queue, "peer", d.conn.RemoteAddr())
			to.add(&out, "GAP", []byte(gapSize(gap)))
		} else {
			if err := d.g.relay.Reserve(ctx, &out, m.Payload, func() {}); err != nil {
				return err
			}
			to.begin(&out, "MSG", true)
			out.AddMessage(queue, m.Key, m.Payload, true)
			out.Add([]byte(sub.Position().String()))
			d.g.relay.Out.Add(1)
		}
		if !out.IsFull() && sub.Buffered() {
			return nil
		}
		if err := write(d.conn, &out); err != nil {
			return err
		}
		return d.g.relay.KeepUp(ctx, d.conn)
	})
	return cmp.Or(write(d.conn, &out), err)
}

func gapSize(gap *client.Gap) string {
	if gap.Unknown {
		return "unknown"
	}
	return strconv.FormatInt(gap.Dropped, 10)
}
