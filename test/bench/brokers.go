package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

// queueName names the queue, the stream and the group of workers.
const queueName = "bench"

// transient is the number of replicas of a queue that stores nothing.
const transient = 0

// roqCluster is a running cluster with one queue.
type roqCluster struct {
	client *client.Client
	// newClient connects another.
	newClient func() *client.Client
	exchange  bsonproto.Exchange
	gateway   string
}

func (t *turn) startRoQ(s setup) roqCluster {
	cluster := testkit.Start(t, testkit.Options{
		GCMs: s.replicas, Processes: true, Program: filepath.Join(workDir, "roqd"), KillAtEnd: true, Secure: s.tls,
		Configure: func(_ int, o *settings.Options) { o.Pprof = t.profileDir != "" },
	})
	t.roqds = cluster.Hosts()
	for _, host := range t.roqds {
		t.brokers = append(t.brokers, host.Process())
	}
	connect := func() *client.Client {
		c, err := cluster.ClientConfig().Connect(t.Context())
		t.Must(err)
		t.Defer(c.Close)
		return c
	}
	c := connect()
	return roqCluster{c, connect, t.createQueue(c, s), cluster.Node(0).GatewayAddr()}
}

// createQueue returns the queue's Exchange once all its replicas vote.
func (t *turn) createQueue(c *client.Client, s setup) (exchange bsonproto.Exchange) {
	config, replicas := client.QueueConfig{Name: queueName}, s.replicas
	if s.keyed {
		config.Keyed = new(client.Keyed)
	}
	if replicas != transient {
		config.Storage = &bsonproto.Storage{Replicas: replicas}
	}
	t.Must(c.CreateQueue(t.Context(), config))
	t.await("the queue is ready", func(ctx context.Context) error {
		queue, err := c.Queue(ctx, queueName)
		if err != nil {
			return err
		}
		if len(queue.Exchanges) == 0 {
			return errors.New("it has no Exchange")
		}
		exchange = queue.Exchanges[0]
		hasNoVote := func(r bsonproto.Replica) bool { return r.State != bsonproto.ReplicaVoting }
		voting := len(slices.DeleteFunc(slices.Clone(exchange.Replicas), hasNoVote))
		if voting != replicas {
			return fmt.Errorf("%d of %d replicas vote", voting, replicas)
		}
		return nil
	})
	return exchange
}

// startNATS returns the servers' addresses, which are also their names. Their configuration ends with more.
func (t *turn) startNATS(replicas int, more string) []string {
	count := max(replicas, 1)
	addrs, routes, monitors := testkit.FreeAddrs(t, count), testkit.FreeAddrs(t, count), testkit.FreeAddrs(t, count)
	for i, addr := range addrs {
		store := filepath.Join(t.TempDir(), "nats")
		config := fmt.Sprintf("listen: %[1]q\nserver_name: %[1]q\nhttp: %[2]q\nmax_pending: 1GB\nwrite_deadline: \"1m\"\n", addr, monitors[i])
		if replicas != transient {
			config += fmt.Sprintf("jetstream { store_dir: %q }\n", store)
		}
		args := []string{"--config", store + ".conf"}
		if replicas > 1 {
			args = append(args, "--cluster_name", queueName, "--cluster", "nats://"+routes[i], "--routes", "nats://"+strings.Join(routes, ",nats://"))
		}
		t.Must(os.WriteFile(store+".conf", []byte(config+more), 0o600))
		t.spawn("nats-server", args...)
	}
	for _, monitor := range monitors {
		t.await("nats-server is healthy", func(ctx context.Context) error {
			_, err := testkit.Get(ctx, client.Config{}, "http://"+monitor+"/healthz")
			return err
		})
	}
	return addrs
}

// spawn runs one of the programs in workDir as a process of the broker, until the turn ends.
func (t *turn) spawn(program string, args ...string) {
	t.brokers = append(t.brokers, testkit.Spawn(t, exec.Command(filepath.Join(workDir, program), args...)))
}

// An endpoint is where raw sockets reach a broker, and how they speak to it.
type endpoint struct {
	front, back string
	protocol    protocol
}

// A starter starts a broker for a socket case.
type starter func(*turn, traffic) endpoint

func plainPorts(t *turn, _ traffic) endpoint {
	exchange := t.startRoQ(setup{replicas: transient}).exchange
	return endpoint{exchange.Front, exchange.Back, zmtpProtocol{withID: true}}
}

func gatewayPort(t *turn, _ traffic) endpoint {
	gateway := t.startRoQ(setup{replicas: transient}).gateway
	return endpoint{gateway, gateway, zmtpProtocol{topicStart: queueName + "/"}}
}

func natsPort(t *turn, _ traffic) endpoint {
	addr := t.startNATS(transient, "")[0]
	return endpoint{addr, addr, natsProtocol{}}
}

func proxyPorts(t *turn, _ traffic) endpoint {
	addrs := testkit.FreeAddrs(t, 2)
	t.spawn("zmqproxy", "tcp://"+addrs[0], "tcp://"+addrs[1])
	return endpoint{addrs[0], addrs[1], zmtpProtocol{}}
}

func relayPorts(t *turn, load traffic) endpoint {
	addrs := testkit.FreeAddrs(t, 2)
	t.spawn("relay", addrs[0], addrs[1], strconv.Itoa(load.subscribers))
	return endpoint{addrs[0], addrs[1], relayProtocol{zmtpProtocol{withID: true}}}
}
