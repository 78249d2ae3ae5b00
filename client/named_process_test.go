//go:build unix

package client_test

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestAStandbyProcessTakesOverFromOneThatIsKilledOrFrozen(t *testing.T) {
	if os.Getenv("ROQ_TEST_LONG") != "1" {
		t.Skip("this waits for real leases to expire: set ROQ_TEST_LONG=1")
	}
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Hosts: 3, Processes: true})
	c := createQueue(t, cluster, &client.Storage{MaxAgeMillis: 15_000})
	var readers []*testkit.Process
	start := func(standbys int) {
		readers = append(readers, testkit.Spawn(t, testkit.Command(t, "roqctl", "--gcm", cluster.GCM(), "sub", queue, "--name", subscriberName)))
		testkit.Eventually(t, "the subscriber has opened", func() bool {
			names, err := c.Subscribers(t.Context(), queue)
			return err == nil && len(names) == 1 && names[0].Attached && names[0].Standbys == standbys
		})
	}
	start(0)
	finish := streamNumbers(t, c)

	for _, step := range []struct {
		scale  func()
		signal syscall.Signal
	}{
		{func() { must(t, c.AddExchange(t.Context(), queue, "")) }, syscall.SIGKILL},
		{func() { must(t, c.RemoveExchange(t.Context(), queue, 1)) }, syscall.SIGKILL},
		{func() {}, syscall.SIGSTOP},
		{func() { awaitExchangeCount(t, c, 1) }, syscall.SIGKILL},
	} {
		start(1)
		active, standby := readers[len(readers)-2], readers[len(readers)-1]
		step.scale()
		if standby.Stdout() != "" {
			t.Fatal("the standby has read beside the first subscriber")
		}
		began := time.Now()
		active.Signal(step.signal)
		testkit.Eventually(t, "the standby has taken over", func() bool { return standby.Stdout() != "" })
		t.Logf("%v: the takeover took %v", step.signal, time.Since(began))
	}

	last := finish()
	testkit.Eventually(t, "the last message has arrived", func() bool {
		return strings.Contains(readers[len(readers)-1].Stdout(), fmt.Sprintf("#%d\n", last))
	})
	highest, repeats := 0, 0
	for _, reader := range readers {
		for line := range strings.Lines(reader.Stdout()) {
			_, digits, _ := strings.Cut(strings.TrimSpace(line), "#")
			switch n, err := strconv.Atoi(digits); {
			case err != nil || n > highest+1:
				t.Fatalf("got %q after message %d", line, highest)
			case n <= highest:
				repeats++
			default:
				highest = n
			}
		}
		if strings.Contains(reader.Stderr(), "gap") {
			t.Errorf("a subscriber has said: %s", reader.Stderr())
		}
	}
	t.Logf("%d messages, and %d repeats", highest, repeats)
}

// streamNumbers publishes #1, #2 and so on, until finish is called, which returns the last number.
func streamNumbers(t *testing.T, c *client.Client) (finish func() int) {
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var publishing sync.WaitGroup
	t.Cleanup(publishing.Wait)
	last := 0
	publishing.Go(func() {
		for ; ctx.Err() == nil; last++ {
			if err := p.Publish(context.Background(), []byte("k"), fmt.Append(nil, "#", last+1)); err != nil {
				t.Error(err)
				return
			}
			time.Sleep(2 * time.Millisecond)
		}
	})
	return func() int {
		cancel()
		publishing.Wait()
		must(t, p.Close())
		return last
	}
}
