package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/server/hostport"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// simulateLeader runs a test on a queue with a group, whose client reaches serve in place of the leader.
func simulateLeader(t *testing.T, serve func(*zmtp.Conn, wire.Hello) error, test func(*testing.T, *client.Client)) {
	t.Helper()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		must(t, c.CreateGroup(t.Context(), client.GroupConfig{Queue: queue, Name: group}))
		log, ip := slog.New(slog.DiscardHandler), cluster.ClientAddr().String()
		s := server.New(server.DefaultLimits(), log)
		s.UseNetwork(cluster.Network().Process(cluster.ClientAddr()))
		port, err := hostport.Listen(hostport.Config{Listen: ip, Advertise: ip, Server: s, Log: log})
		must(t, err)
		t.Cleanup(port.Close)
		port.HandleClients(func(_ context.Context, conn *zmtp.Conn, hello wire.Hello) error {
			defer conn.Linger()
			return serve(conn, hello)
		})
		port.Start()
		test(t, connect(t, cluster, func(config *client.Config) {
			config.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
				if addr == address.OfHost(cluster.Node(0).Name()) {
					addr = address.OfHost(port.Name())
				}
				return cluster.Dial(ctx, addr)
			}
		}))
	})
}

func TestAnActionLastsAsLongAsItsLeaderSendsHeartbeats(t *testing.T) {
	t.Parallel()
	simulateLeader(t, func(conn *zmtp.Conn, hello wire.Hello) error {
		err := wire.Accept(conn, wire.Welcome{})
		if hello.Action == wire.PurgeWaiting {
			_, err = wire.ReadFrame(conn, wire.MaxDocument) // It is silent until the client hangs up.
			return err
		}
		for end := time.Now().Add(2 * time.Minute); err == nil && time.Now().Before(end); time.Sleep(wire.MaxSilence) {
			err = wire.Frame{Kind: wire.Mark}.Write(conn)
		}
		return errors.Join(err, wire.ServedFrame{Jobs: 1_000_000}.Frame().Write(conn))
	}, func(t *testing.T, c *client.Client) {
		if n, err := c.RetryDead(t.Context(), queue, group); n != 1_000_000 || err != nil {
			t.Errorf("retried %d: %v", n, err)
		}
		_, err := c.PurgeGroup(t.Context(), queue, group)
		expectIs(t, err, client.ErrOutcomeUnknown)
	})
}

func TestALeaderOfLevel1PagesItsDeadJobsAndRefusesNewActions(t *testing.T) {
	t.Parallel()
	simulateLeader(t, func(conn *zmtp.Conn, hello wire.Hello) error {
		err := wire.Send(conn, wire.Welcome{Reply: bsonproto.Success()})
		if hello.Action != wire.List {
			return err
		}
		for offset := int64(1); offset <= 5; offset++ {
			job := wire.JobFrame{Offset: offset}
			job.Message.Append([]byte("k"), nil, nil)
			err = errors.Join(err, job.Frame().Write(conn))
		}
		return errors.Join(err, wire.ServedFrame{Jobs: 5}.Frame().Write(conn))
	}, func(t *testing.T, c *client.Client) {
		if got := fmt.Sprint(deadIDs(t, c, client.JobID{Exchange: 1, Offset: 2}, 2)); got != "[1:3 1:4]" {
			t.Errorf("got the page %s", got)
		}
		_, purging := c.PurgeGroup(t.Context(), queue, group)
		_, retrying := c.RetryDeadJobs(t.Context(), queue, group, []client.JobID{{Exchange: 1, Offset: 1}})
		for _, err := range []error{purging, retrying, c.RewindGroup(t.Context(), queue, group, nil)} {
			expectError(t, err, "runs a version of level 1: upgrade it")
		}
	})
}

func deadIDs(t *testing.T, c *client.Client, after client.JobID, limit int) (ids []client.JobID) {
	t.Helper()
	for job, err := range c.DeadJobsAfter(t.Context(), queue, group, after, limit) {
		must(t, err)
		ids = append(ids, job.ID())
	}
	return ids
}
