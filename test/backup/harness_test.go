// Package backup tests the export and the import of queues, on simulated clusters.
package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/testkit"
)

const queue = "orders"

// rig is a simulated cluster and its admin. Its methods fail the test on any error.
type rig struct {
	*testing.T
	*client.Client
	cluster *testkit.Cluster
	ctx     context.Context
}

func simulate(t *testing.T, options testkit.Options, test func(rig)) {
	t.Helper()
	testkit.Simulate(t, options, func(t *testing.T, cluster *testkit.Cluster) {
		test(rig{t, cluster.Client(), cluster, t.Context()})
	})
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// expectError fails unless err says all the given things.
func (r rig) expectError(err error, texts ...string) {
	r.Helper()
	if err == nil || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(err.Error(), text) }) {
		r.Fatalf("got the error %v, want one that says %q", err, texts)
	}
}

func (r rig) create(name string, storage client.Storage) {
	r.Helper()
	r.must(r.CreateQueue(r.ctx, client.QueueConfig{Name: name, NoPlainPorts: true, Storage: &storage}))
}

func (r rig) describe(name string) client.Queue {
	r.Helper()
	q, err := r.Queue(r.ctx, name)
	r.must(err)
	return q
}

func (r rig) expectNoQueue(name string) {
	r.Helper()
	if _, err := r.Queue(r.ctx, name); !errors.Is(err, client.ErrNoQueue) {
		r.Fatalf("looking up %s: got %v, want no such queue", name, err)
	}
}

func (r rig) awaitHealthy(name string) {
	r.Helper()
	testkit.Eventually(r, name+" is healthy", func() bool {
		q, err := r.Queue(r.ctx, name)
		return err == nil && q.Health == client.HealthOK
	})
}

// publish stores messages with the keys prefix0, prefix1 and so on, whose payloads repeat their keys up to size.
func (r rig) publish(name, prefix string, count, size int) {
	r.Helper()
	pub, err := r.Publisher(r.ctx, name)
	r.must(err)
	for i := range count {
		key := fmt.Append(nil, prefix, i)
		r.must(pub.Publish(r.ctx, key, bytes.Repeat(key, size/len(key)+1)[:size]))
	}
	r.must(pub.Flush(r.ctx))
	r.must(pub.Close())
}

func (r rig) publishOne(name string, m client.Outgoing) {
	r.Helper()
	pub, err := r.Publisher(r.ctx, name)
	r.must(err)
	_, err = pub.PublishAndWait(r.ctx, m)
	r.must(errors.Join(err, pub.Close()))
}

// read returns what a subscriber gets until the queue's present end, or up to limit messages if that is not 0.
func (r rig) read(config client.SubscriberConfig, limit int) (all []client.Message) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
	defer cancel()
	config.From, config.UntilEnd = client.FromStart, true
	sub, err := r.SubscribeWith(ctx, config)
	r.must(err)
	for m, err := range sub.Messages(ctx) {
		r.must(err)
		m.Key, m.Payload = bytes.Clone(m.Key), bytes.Clone(m.Payload)
		all = append(all, m)
		if len(all) == limit {
			break
		}
	}
	r.must(errors.Join(ctx.Err(), sub.Close()))
	return all
}

func describeAll(messages []client.Message) (lines []string) {
	for _, m := range messages {
		lines = append(lines, fmt.Sprintf("%d:%08d %d %s %v %v %s", m.Exchange, m.Offset, m.Time.UnixMicro(), m.Key, m.Headers(), m.TTL(), m.Payload))
	}
	slices.Sort(lines)
	return lines
}

// replay describes all of a queue's messages, by their places.
func (r rig) replay(name string) []string {
	r.Helper()
	return describeAll(r.read(client.SubscriberConfig{Queue: name}, 0))
}

func (r rig) expectSame(what string, got, want []string) {
	r.Helper()
	for i := range max(len(got), len(want)) {
		if i >= min(len(got), len(want)) || got[i] != want[i] {
			r.Fatalf("%s: got %d, want %d, and from number %d on got %.200q, want %.200q", what, len(got), len(want), i, got[i:min(i+2, len(got))], want[i:min(i+2, len(want))])
		}
	}
}

// work runs a worker until it has taken so many jobs, and returns them as KEY#ATTEMPT.
func (r rig) work(name, group string, jobs int, outcome func(key string) error) (taken []string) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.ctx, 2*time.Hour)
	defer cancel()
	var mu sync.Mutex
	config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: name, Name: group}, MaxJobs: jobs, NoCreate: true}
	r.must(r.Work(ctx, config, func(_ context.Context, job *client.Job) ([]byte, error) {
		mu.Lock()
		defer mu.Unlock()
		taken = append(taken, fmt.Sprintf("%s#%d", job.Key, job.Attempt))
		return nil, outcome(string(job.Key))
	}))
	r.must(ctx.Err())
	slices.Sort(taken)
	return taken
}

func succeed(string) error { return nil }

func (r rig) deadJobs(name, group string) (lines []string) {
	r.Helper()
	jobs, err := r.DeadJobs(r.ctx, name, group)
	r.must(err)
	for _, j := range jobs {
		lines = append(lines, fmt.Sprintf("%v %s %d %s %s", j.ID(), j.Key, j.Attempts, j.Error, j.Payload))
	}
	return lines
}

func (r rig) export(name string) []byte {
	r.Helper()
	var file bytes.Buffer
	summary, err := r.ExportQueue(r.ctx, name, &file, nil)
	r.must(err)
	if summary.Bytes != int64(file.Len()) {
		r.Fatalf("the summary counts %d bytes of %d", summary.Bytes, file.Len())
	}
	return file.Bytes()
}

func (r rig) tryImport(name string, file []byte) error {
	_, err := r.ImportQueue(r.ctx, client.ImportConfig{Queue: name}, bytes.NewReader(file))
	return err
}

// staged names what imports have left on the hosts.
func (r rig) staged() (names []string) {
	for _, n := range r.cluster.Hosts() {
		disk := n.Machine().Disk()
		queues, _ := disk.List(testkit.DataDir + "/queues") // A host may never have had a queue.
		for id := range queues {
			files, _ := disk.List(testkit.DataDir + "/queues/" + id) // It may be gone by now.
			for name := range files {
				if strings.HasPrefix(name, "import-") {
					names = append(names, name)
				}
			}
		}
	}
	return names
}

func (r rig) expectNothingImported(name string) {
	r.Helper()
	r.expectNoQueue(name)
	testkit.Eventually(r, "nothing is staged", func() bool { return len(r.staged()) == 0 })
}

// pipe hides that a reader can seek.
func pipe(file []byte) io.Reader { return struct{ io.Reader }{bytes.NewReader(file)} }

// rewrite returns a file with valid checksums, whose manifest and blocks edit has changed.
func (r rig) rewrite(file []byte, edit func(*export.Manifest, []export.Block)) []byte {
	r.Helper()
	in, err := export.NewReader(bytes.NewReader(file))
	r.must(err)
	var blocks []export.Block
	for b, err := in.Next(nil); !errors.Is(err, io.EOF); b, err = in.Next(nil) {
		r.must(err)
		b.Body = bytes.Clone(b.Body)
		blocks = append(blocks, b)
	}
	edit(&in.Manifest, blocks)
	var rewritten bytes.Buffer
	out, err := export.NewWriter(&rewritten, in.Manifest)
	r.must(err)
	for _, b := range blocks {
		r.must(out.Add(b))
	}
	r.must(out.Finish())
	return rewritten.Bytes()
}

func isLong() bool { return os.Getenv("ROQ_TEST_LONG") != "" }
