package main

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/roq-go/roq/client"
)

func busySnapshot() snapshot {
	noon := time.Date(2026, 1, 1, 12, 0, 0, 0, time.Local)
	var queues []client.Queue
	for i := range 30 {
		queues = append(queues, client.Queue{Name: fmt.Sprintf("q%02d", i), Running: true, Health: client.HealthOK})
	}
	queues[9].Health = client.HealthUnavailable
	return snapshot{
		Time:   noon,
		Hosts:  []client.Host{{Name: "h", State: client.HostUp}},
		Queues: busiestFirst(queues, []client.QueueStats{{Name: "q09", Unknown: true}, {Name: "q07", Publishers: 2, PerSecond: client.Traffic{MessagesIn: 12_345}}}),
		Events: []client.Event{{Time: noon, Kind: "move", Text: "a\x1b[2J\nb"}},
	}
}

func TestRender(t *testing.T) {
	t.Parallel()
	const want = `RoQ  12:00:00  1 host, 30 queues  12.3k msg/s in, 0 out

NAME  STATE  MONITORS  EXCHANGES  CPU  RAM  VERSION
h     up     0         0          0%   0%   -

QUEUE  HEALTH       IN/S   BYTES/S  OUT/S  DROPS/S  PENDING  PUBS  SUBS  EXCH
q09    unavailable  -      -        -      -        -        -     -     -
q07    ok           12.3k  0 B      0      0        0 B      2     0     0
… and 28 more

TIME      EVENT  QUEUE  WHAT AND WHY
12:00:00  move   -      a\x1b[2J\nb`
	if got := strings.Join(busySnapshot().render(80, 12), "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestRenderFitsEveryWindow(t *testing.T) {
	t.Parallel()
	s := busySnapshot()
	s.Error = "no GCM\nanswers"
	for _, width := range []int{1, 2, 40, 80} {
		for height := 1; height < 45; height++ {
			lines := s.render(width, height)
			for i, line := range lines {
				if i >= height || utf8.RuneCountInString(line) > width || strings.Contains(line, "\n") {
					t.Fatalf("%d by %d: got %q", width, height, lines)
				}
			}
		}
	}
}
