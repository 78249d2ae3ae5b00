package exchange

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// peerTimeout is how long another Exchange's replica may take to answer, or its leader be silent.
const peerTimeout = 3 * time.Second

// openPeer connects to the leader of the queue's Exchange with this ID. It asks each replica once, the likeliest first.
func (d *durable) openPeer(ctx context.Context, queue bsonproto.Queue, id int, hello wire.Hello) (*zmtp.Conn, wire.Welcome, error) {
	i := slices.IndexFunc(queue.Exchanges, func(x bsonproto.Exchange) bool { return x.ID == id })
	if i < 0 {
		return nil, wire.Welcome{}, fmt.Errorf("the queue has no Exchange %d", id)
	}
	peer := queue.Exchanges[i]
	hello.Queue, hello.Epoch = queue.ID, peer.Epoch
	hosts := []string{peer.Host}
	for _, r := range peer.Replicas {
		if r.Host != peer.Host {
			hosts = append(hosts, r.Host)
		}
	}
	var failures error
	for _, host := range hosts {
		asking, cancel := context.WithTimeout(ctx, peerTimeout)
		c, welcome, err := d.config.Open(asking, host, hello)
		cancel()
		if err == nil {
			return c, welcome, nil
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", host, err))
	}
	return nil, wire.Welcome{}, fmt.Errorf("cannot reach the leader of Exchange %d: %w", id, failures)
}
