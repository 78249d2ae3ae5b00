package client

import (
	"context"

	"github.com/roq-go/roq/bsonproto"
)

// ClusterStatus returns the cluster's level, its GCMs and hosts, and the health of each queue.
func (c *Client) ClusterStatus(ctx context.Context) (ClusterStatus, error) {
	var reply bsonproto.ClusterStatusReply
	err := c.list(ctx, bsonproto.CmdClusterStatus, &reply)
	return reply.Status, err
}

// withHealth says so where a GCM is too old to tell a queue's health.
func withHealth(queue Queue) Queue {
	if queue.Health == "" {
		queue.Health, queue.Reason = HealthUnknown, "the GCM that was asked runs a version that does not tell"
	}
	return queue
}
