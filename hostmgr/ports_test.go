package hostmgr_test

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/faultfs"
	"github.com/roq-go/roq/internal/transport/address"
)

func startWithBlocks(t *testing.T, blocks int) *testkit.Cluster {
	t.Helper()
	return testkit.Start(t, testkit.Options{Configure: func(_ int, o *settings.Options) {
		o.PlainPorts.Last = o.PlainPorts.First + blocks*cluster.BlockSize - 1
	}})
}

// expectBlocks creates a queue, and checks which blocks it takes, counted from the range's start.
func expectBlocks(t *testing.T, c *testkit.Cluster, name string, want ...int) {
	t.Helper()
	must(t, c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: name}))
	queue, err := c.Client().Queue(t.Context(), name)
	must(t, err)
	var got []int
	for _, addr := range []string{queue.Monitor, queue.Exchanges[0].Front} {
		port, err := strconv.Atoi(addr[strings.LastIndexByte(addr, ':')+1:])
		must(t, err)
		got = append(got, (port-c.Node(0).Options().PlainPorts.First)/cluster.BlockSize)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Fatalf("%s took the blocks %v, want %v", name, got, want)
	}
}

func TestABlockInUseIsSkipped(t *testing.T) {
	t.Parallel()
	c := startWithBlocks(t, 4)
	// Port 1 is bound by a Monitor and by an Exchange alike.
	taken, err := net.Listen("tcp", address.Join("127.0.0.1", c.Node(0).Options().PlainPorts.First+1))
	must(t, err)
	defer taken.Close()
	expectBlocks(t, c, "q", 1, 2)
}

func TestARemovedQueuesBlocksAreReusedLast(t *testing.T) {
	t.Parallel()
	c := startWithBlocks(t, 6)
	expectBlocks(t, c, "a", 0, 1)
	expectBlocks(t, c, "b", 2, 3)
	must(t, c.Client().RemoveQueue(t.Context(), "b"))
	must(t, c.Client().RemoveQueue(t.Context(), "a"))
	expectBlocks(t, c, "unused-first", 4, 5)
	expectBlocks(t, c, "then-the-oldest", 2, 3)
	expectBlocks(t, c, "then-the-newest", 0, 1)
}

func TestExhaustedPlainPortsLeaveNoQueue(t *testing.T) {
	t.Parallel()
	for name, blocks := range map[string]int{"no block left": 2, "one block left": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startWithBlocks(t, blocks)
			expectBlocks(t, c, "fits", 0, 1)

			err := c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q"})
			ports := c.Node(0).Options().PlainPorts
			for _, want := range []string{fmt.Sprintf("%d-%d", ports.First, ports.Last), "widen --plain-ports", "--no-plain-ports"} {
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Fatalf("got %v, want an error with %q", err, want)
				}
			}
			if queue, err := c.Client().Queue(t.Context(), "q"); !errors.Is(err, client.ErrNoQueue) {
				t.Fatalf("the failed create left %+v, %v", queue, err)
			}
			must(t, c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", NoPlainPorts: true}))
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestALackOfDescriptorsLeavesNoDurableQueue(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, func(t *testing.T, c *testkit.Cluster) {
		c.Node(0).Machine().Disk().SetHook(func(op faultfs.Op, path string) error {
			if op == faultfs.Open && strings.Contains(path, "/queues/") {
				return syscall.EMFILE
			}
			return nil
		})
		err := c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: new(client.Storage)})
		if err == nil || !strings.Contains(err.Error(), "undone") || !strings.Contains(err.Error(), "ulimit -n") {
			t.Errorf("got %v", err)
		}
	})
}
