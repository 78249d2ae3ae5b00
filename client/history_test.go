package client_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/testkit"
)

func numbers(first, last int) (texts []string) {
	for n := first; n <= last; n++ {
		texts = append(texts, strconv.Itoa(n))
	}
	return texts
}

// backUp copies a node's data directory as it is now, and returns what puts the copy back.
func backUp(t *testing.T, n *testkit.Node) (restore func()) {
	t.Helper()
	backup := t.TempDir()
	must(t, os.CopyFS(backup, os.DirFS(n.Options().DataDir)))
	return func() {
		n.Stop()
		n.Wipe()
		must(t, os.CopyFS(n.Options().DataDir, os.DirFS(backup)))
		n.Start()
	}
}

func TestAPositionPastARestoredEndIsNotTrusted(t *testing.T) {
	t.Parallel()
	cluster, c := withDurableQueue(t, testkit.Options{})
	n := cluster.Node(0)
	publishNumbers(t, c, 1, 100)
	before := expectNext(t, from(t, c, client.FromStart), numbers(1, 98)...)
	restoreLive := backUp(t, n) // The leader goes on, so the backup ends within its history.
	publishNumbers(t, c, 101, 120)
	sameHistory := expectNext(t, from(t, c, before), numbers(99, 120)...)
	n.Stop()
	n.Start()
	publishNumbers(t, c, 121, 125)
	laterHistory := expectNext(t, from(t, c, sameHistory), numbers(121, 125)...)
	text := sameHistory.String()
	var noHistory client.Position
	must(t, noHistory.UnmarshalText([]byte(text[:strings.LastIndexByte(text, ':')])))

	restoreLive()
	refused := func(position client.Position) {
		t.Helper()
		_, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: queue, From: position})
		if err == nil || !strings.Contains(err.Error(), "restore") {
			t.Errorf("from %v: got %v, want an error that names a restore", position, err)
		}
	}
	refused(noHistory)
	publishNumbers(t, c, 201, 230)
	refused(laterHistory)
	gap := (&client.Gap{Exchange: 1, Unknown: true, Rewound: 20}).Error()
	afterGap := expectNext(t, from(t, c, sameHistory), gap)
	end := expectNext(t, from(t, c, afterGap), numbers(201, 230)...)
	expectNext(t, from(t, c, before), "99", "100", "201")
	publishNumbers(t, c, 231, 231)
	expectNext(t, from(t, c, end), "231")
}

func TestAPositionOutlivesLeadersAndRetention(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Hosts: 3, GCMs: 3}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		var positions []client.Position
		filtered := from(t, c, client.FromStart, "fizz")
		for i := range 3 {
			publishNumbers(t, c, 3*i+1, 3*i+3)
			positions = append(positions, expectNext(t, filtered, strconv.Itoa(3*i+3)))
			cluster.Node(i).Stop()
			cluster.Node(i).Start()
		}
		expectNext(t, from(t, c, positions[0]), numbers(4, 9)...)
		must(t, c.SetStorage(t.Context(), queue, client.Storage{MaxAgeMillis: 1}))
		testkit.Eventually(t, "all is dropped", func() bool {
			s, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: queue, From: client.FromTime(time.Unix(1, 0))})
			must(t, err)
			defer s.Close()
			return s.Trimmed() && strings.Contains(s.Position().String(), ":9:")
		})
		must(t, c.SetStorage(t.Context(), queue, client.Storage{MaxAgeMillis: 60_000}))
		publishNumbers(t, c, 10, 10)
		afterGap := expectNext(t, from(t, c, positions[0]), (&client.Gap{Exchange: 1, Dropped: 6}).Error())
		expectNext(t, from(t, c, afterGap), "10")
		expectNext(t, from(t, c, positions[2]), "10")
	})
}

func TestAGroupFromNowGoesByOffsetsAfterTheClockHasSteppedBack(t *testing.T) {
	t.Parallel()
	cluster, c := withDurableQueue(t, testkit.Options{})
	n := cluster.Node(0)
	n.Stop()
	dirs, err := filepath.Glob(filepath.Join(n.Options().DataDir, "queues", "*", "[0-9]*"))
	must(t, err)
	l, err := commitlog.Open(dirs[0], commitlog.Options{})
	must(t, err)
	ahead := commitlog.Entry{Index: l.Last().Index + 1, Term: l.Last().Term, Time: time.Now().Add(time.Hour).UnixMicro()}
	must(t, errors.Join(l.Append([]commitlog.Entry{ahead}), l.Close()))
	n.Start()

	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	publishNumbers(t, c, 1, 5)
	group := client.GroupConfig{Queue: queue, Name: "g", FromNow: true}
	must(t, errors.Join(c.StopQueue(ctx, queue), c.CreateGroup(ctx, group), c.StartQueue(ctx, queue)))
	publishNumbers(t, c, 6, 8)
	var got []string
	must(t, c.Work(ctx, client.WorkerConfig{GroupConfig: group}, func(_ context.Context, job *client.Job) ([]byte, error) {
		got = append(got, string(job.Payload))
		if len(got) == 3 {
			cancel()
		}
		return nil, nil
	}))
	if !slices.Equal(got, numbers(6, 8)) {
		t.Errorf("the group got %q", got)
	}
}
