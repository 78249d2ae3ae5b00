package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// queueName names the queue, the stream and the group of workers.
const queueName = "bench"

// transient is the number of replicas of a queue that stores nothing.
const transient = 0

// What the ports of a block are for. The peers use the first three.
const (
	mainPort = iota
	backPort // RoQ's admin port, and NATS's for routes
	httpPort
	topologyPort
	hostPort
	roqGatewayPort
	firstPlainPort
)

// roqCluster is a running cluster with one queue.
type roqCluster struct {
	client   *client.Client
	exchange bsonproto.Exchange
	gateway  string
}

func startRoQ(ctx context.Context, t *turn, replicas int) (*roqCluster, error) {
	hosts, err := t.claimPorts(max(replicas, 1))
	if err != nil {
		return nil, err
	}
	gcms := joinAddrs(hosts, "", mainPort)
	for i, ports := range hosts {
		port := func(use int) string { return strconv.Itoa(ports.port(use)) }
		err := t.start("roqd", "--gcm", gcms, "--data-dir", filepath.Join(t.dir, strconv.Itoa(i)),
			"--lookup-port", port(mainPort), "--admin-port", port(backPort), "--http-port", port(httpPort),
			"--topology-port", port(topologyPort), "--host-port", port(hostPort), "--gateway-port", port(roqGatewayPort),
			"--plain-ports", fmt.Sprintf("%d-%d", ports.port(firstPlainPort), ports.last()),
			"--pprof="+strconv.FormatBool(t.profile != ""))
		if err != nil {
			return nil, err
		}
		t.pprofAddrs = append(t.pprofAddrs, ports.addr(httpPort))
	}
	if err := awaitHealth(ctx, t, hosts, "/readyz"); err != nil {
		return nil, err
	}
	c, err := client.Connect(ctx, gcms)
	if err != nil {
		return nil, err
	}
	t.atEnd(c.Close)
	exchange, err := createQueue(ctx, t, c, replicas)
	return &roqCluster{c, exchange, hosts[0].addr(roqGatewayPort)}, err
}

// createQueue returns the queue's Exchange once all its replicas vote.
func createQueue(ctx context.Context, t *turn, c *client.Client, replicas int) (exchange bsonproto.Exchange, err error) {
	config := client.QueueConfig{Name: queueName}
	if replicas != transient {
		config.Storage = &bsonproto.Storage{Replicas: replicas}
	}
	if err := c.CreateQueue(ctx, config); err != nil {
		return exchange, err
	}
	err = t.await(ctx, "the queue", func(ctx context.Context) error {
		queue, err := c.Queue(ctx, queueName)
		if err != nil {
			return err
		}
		if len(queue.Exchanges) == 0 {
			return errors.New("it has no Exchange")
		}
		exchange = queue.Exchanges[0]
		voting := 0
		for _, replica := range exchange.Replicas {
			if replica.State == bsonproto.ReplicaVoting {
				voting++
			}
		}
		if voting != replicas {
			return fmt.Errorf("%d of %d replicas vote", voting, replicas)
		}
		return nil
	})
	return exchange, err
}

// startNATS returns the servers' addresses, which are also their names.
func startNATS(ctx context.Context, t *turn, replicas int) ([]string, error) {
	servers, err := t.claimPorts(max(replicas, 1))
	if err != nil {
		return nil, err
	}
	var addrs []string
	for i, ports := range servers {
		path := filepath.Join(t.dir, strconv.Itoa(i))
		config := fmt.Sprintf("listen: %[1]q\nserver_name: %[1]q\nhttp: %[2]q\nmax_pending: 1GB\nwrite_deadline: \"1m\"\n",
			ports.addr(mainPort), ports.addr(httpPort))
		if replicas != transient {
			config += fmt.Sprintf("jetstream { store_dir: %q }\n", path)
		}
		args := []string{"--config", path + ".conf"}
		if replicas > 1 {
			args = append(args, "--cluster_name", queueName, "--cluster", "nats://"+ports.addr(backPort),
				"--routes", joinAddrs(servers, "nats://", backPort))
		}
		if err := os.WriteFile(path+".conf", []byte(config), 0o600); err != nil {
			return nil, err
		}
		if err := t.start("nats-server", args...); err != nil {
			return nil, err
		}
		addrs = append(addrs, ports.addr(mainPort))
	}
	return addrs, awaitHealth(ctx, t, servers, "/healthz")
}

func joinAddrs(blocks []portBlock, scheme string, use int) string {
	var addrs []string
	for _, ports := range blocks {
		addrs = append(addrs, scheme+ports.addr(use))
	}
	return strings.Join(addrs, ",")
}

func awaitHealth(ctx context.Context, t *turn, servers []portBlock, path string) error {
	return t.await(ctx, path, func(ctx context.Context) error {
		for _, ports := range servers {
			if _, err := get(ctx, "http://"+ports.addr(httpPort)+path); err != nil {
				return err
			}
		}
		return nil
	})
}

// An entrance is where raw sockets reach a broker, and how they speak to it.
type entrance struct {
	front, back string
	dialect     dialect
}

// An opener starts a broker for a socket case.
type opener func(context.Context, *turn, traffic) (entrance, error)

func plainPorts(ctx context.Context, t *turn, _ traffic) (entrance, error) {
	cluster, err := startRoQ(ctx, t, transient)
	if err != nil {
		return entrance{}, err
	}
	return entrance{cluster.exchange.Front, cluster.exchange.Back, zmtpDialect{withID: true}}, nil
}

func gatewayPort(ctx context.Context, t *turn, _ traffic) (entrance, error) {
	cluster, err := startRoQ(ctx, t, transient)
	if err != nil {
		return entrance{}, err
	}
	return entrance{cluster.gateway, cluster.gateway, zmtpDialect{topicStart: queueName + "/"}}, nil
}

func natsPort(ctx context.Context, t *turn, _ traffic) (entrance, error) {
	addrs, err := startNATS(ctx, t, transient)
	if err != nil {
		return entrance{}, err
	}
	return entrance{addrs[0], addrs[0], natsDialect{}}, nil
}

func proxyPorts(_ context.Context, t *turn, _ traffic) (entrance, error) {
	ports, err := t.claimPorts(1)
	if err != nil {
		return entrance{}, err
	}
	e := entrance{ports[0].addr(mainPort), ports[0].addr(backPort), zmtpDialect{}}
	return e, t.start("zmqproxy", "tcp://"+e.front, "tcp://"+e.back)
}

func relayPorts(_ context.Context, t *turn, load traffic) (entrance, error) {
	ports, err := t.claimPorts(1)
	if err != nil {
		return entrance{}, err
	}
	e := entrance{ports[0].addr(mainPort), ports[0].addr(backPort), relayDialect{zmtpDialect{withID: true}}}
	return e, t.start("relay", e.front, e.back, strconv.Itoa(load.subscribers))
}
