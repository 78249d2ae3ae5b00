package client

import (
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/bsonproto"
)

// levelCheckTimeout bounds the wait of a call that can do without a GCM.
const levelCheckTimeout = 2 * time.Second

// checkLevel fails unless all of the cluster has level 2. The GCM names the hosts that hold it back.
func (c *Client) checkLevel(ctx context.Context) error {
	_, err := read[bsonproto.Reply](ctx, c, bsonproto.CmdCheckLevel)
	return err
}

// checkLevelIfKnown is checkLevel for a call that also works while no GCM answers.
func (c *Client) checkLevelIfKnown(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, levelCheckTimeout)
	defer cancel()
	err := c.checkLevel(ctx)
	if errors.Is(err, ErrNoGCM) || ctx.Err() != nil {
		return nil //nolint:nilerr // No GCM has answered.
	}
	return err
}
