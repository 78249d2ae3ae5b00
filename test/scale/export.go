package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/testkit"
)

const (
	savedQueue, savedPayload = "saved", 4000
	// One message in jobEvery is a job, and one in deadEvery fails for good.
	jobEvery, deadEvery = 10, 1000
	// loadPerTick messages are published each loadTick during the export, which is 10 MB/s.
	loadPerTick, loadTick = 50, 20 * time.Millisecond
)

// savedLog is a queue of two Exchanges, and a checksum of each message that it has ever stored.
type savedLog struct {
	*rig
	published atomic.Int64

	mu   sync.Mutex
	sums map[client.JobID]uint32
}

// exportAndImport exports a queue of size MB that is in use and at its limit, and imports it into a new cluster.
func exportAndImport(r *rig, size int) {
	bytes := int64(size) * 1e6
	r.needDisk(5*bytes + 2e9)
	testkit.Build(r, "roqctl", false) // This must not wait until the load runs.
	r.start(3, inTheClear)
	l, file := &savedLog{rig: r, sums: map[client.JobID]uint32{}}, filepath.Join(r.TempDir(), "saved.roqx")
	r.createQueue(client.QueueConfig{Name: savedQueue, NoPlainPorts: true, Storage: &client.Storage{MaxBytes: bytes / 2}})
	r.Must(r.client.AddExchange(r.Context(), savedQueue, ""))
	r.Must(r.client.CreateGroup(r.Context(), client.GroupConfig{Queue: savedQueue, Name: "busy", Prefixes: []string{"job"}}))
	stopWorker := r.Background(func(ctx context.Context) { l.work(ctx, "busy", failSome) })
	sub := r.subscriber(savedQueue)
	stopReader := r.Background(func(ctx context.Context) { l.record(ctx, sub) })
	publishers := []*client.Publisher{r.publisher(savedQueue), r.publisher(savedQueue)}
	for l.published.Load()*savedPayload < bytes {
		l.publish(publishers, 1000)
	}
	l.awaitRecorded()
	firstWaiting := l.published.Load()
	r.Must(r.client.CreateGroup(r.Context(), client.GroupConfig{Queue: savedQueue, Name: "idle", FromNow: true}))
	l.publish(publishers, 1000)
	dead := l.deadJobs()

	stopLoad := r.Background(func(ctx context.Context) { clock.Every(ctx, loadTick, func() { l.publish(publishers, loadPerTick) }) })
	before := l.published.Load()
	var exported client.ExportSummary
	took := l.transfer("export", size, &exported, file)
	r.report(figure{name: "published during the export", value: float64(l.published.Load()-before) * savedPayload / 1e6 / took.Seconds(), unit: "MB/s"},
		figure{name: "file", value: float64(exported.Bytes) / 1e6, unit: "MB"})
	stopLoad()
	l.awaitRecorded()
	stopReader()
	stopWorker()
	r.Must(errors.Join(publishers[0].Close(), publishers[1].Close(), sub.Close()))
	for _, host := range r.hosts {
		host.Kill()
		host.Wipe() // The new cluster needs the space.
	}

	r.start(3, inTheClear)
	l.transfer("import", size, new(client.ImportResult), file, "--max-bytes", fmt.Sprint(bytes))
	waiting := l.replay(exported.Messages, firstWaiting)
	if imported := l.deadJobs(); len(dead) == 0 || slices.ContainsFunc(dead, func(job string) bool { return !slices.Contains(imported, job) }) {
		r.Fatalf("of %d dead jobs, some are not among the %d imported ones", len(dead), len(imported))
	}
	l.expectJobs("idle", firstWaiting, waiting)
}

func (l *savedLog) publish(publishers []*client.Publisher, count int) {
	payload := make([]byte, savedPayload)
	for i := range count {
		number := l.published.Add(1) - 1
		binary.BigEndian.PutUint64(payload, uint64(number))
		m := client.Outgoing{Key: []byte("event"), Payload: payload}
		if number%jobEvery == 0 {
			m.Key, m.Headers = []byte("job"), client.Headers{"trace": fmt.Sprint(number)}
		}
		l.Must(publishers[i*len(publishers)/count].PublishWith(l.Context(), m))
	}
	for _, pub := range publishers {
		l.Must(pub.Flush(l.Context()))
	}
}

func failSome(job *client.Job) error {
	if numberOf(job.Payload)%deadEvery == 0 {
		return client.Permanent(errors.New("it cannot be done"))
	}
	return nil
}

func (l *savedLog) work(ctx context.Context, group string, handle func(*client.Job) error) {
	config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: savedQueue, Name: group}, Concurrency: 32, NoCreate: true}
	err := l.client.Work(ctx, config, func(_ context.Context, job *client.Job) ([]byte, error) { return nil, handle(job) })
	if ctx.Err() == nil {
		l.Must(err)
	}
}

func checksumOf(m client.Message) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(m.Payload), crc32.IEEETable, fmt.Append(nil, m.Key, m.Publisher, m.Time.UnixMicro(), m.Headers()))
}

func (l *savedLog) record(ctx context.Context, sub *client.Subscriber) {
	for m, err := range sub.Messages(ctx) {
		if ctx.Err() != nil {
			return
		}
		l.Must(err)
		l.mu.Lock()
		l.sums[client.JobID{Exchange: m.Exchange, Offset: m.Offset}] = checksumOf(m)
		l.mu.Unlock()
	}
}

func (l *savedLog) awaitRecorded() {
	l.await("the subscriber has every message", func(context.Context) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if missing := l.published.Load() - int64(len(l.sums)); missing > 0 {
			return fmt.Errorf("it lacks %d", missing)
		}
		return nil
	})
}

func (l *savedLog) deadJobs() (all []string) {
	for job, err := range l.client.DeadJobsAfter(l.Context(), savedQueue, "busy", client.JobID{}, 0) {
		l.Must(err)
		all = append(all, fmt.Sprint(job.ID(), job.Error, job.Headers(), crc32.ChecksumIEEE(job.Payload)))
	}
	return all
}

// transfer runs "roqctl queue VERB", and reports its rate and the peaks of memory until the queue has all its replicas.
func (l *savedLog) transfer(verb string, size int, report any, args ...string) time.Duration {
	cmd := testkit.Command(l, "roqctl", append([]string{"--gcm", l.cluster.GCM(), "--json", "queue", verb, savedQueue}, args...)...)
	began, roqctl := time.Now(), testkit.Spawn(l, cmd)
	var roqdPeak, roqctlPeak float64
	stopSampling := l.Background(func(ctx context.Context) {
		clock.Every(ctx, 20*time.Millisecond, func() {
			roqctlPeak = max(roqctlPeak, rssOf(roqctl.PID()))
			for _, host := range l.hosts {
				roqdPeak = max(roqdPeak, rssOf(host.PID()))
			}
		})
	})
	l.Must(testkit.Poll(l.Context(), 20*time.Millisecond, 10*timeout, "roqctl has ended", func(context.Context) error {
		if roqctl.Stdout() == "" && roqctl.Stderr() == "" {
			return errors.New("it has said nothing")
		}
		return nil
	}))
	if roqctl.Wait() != 0 {
		l.Fatalf("the %s has failed: %s", verb, roqctl.Stderr())
	}
	took := time.Since(began)
	l.Must(json.Unmarshal([]byte(roqctl.Stdout()), report))
	l.Must(testkit.Poll(l.Context(), 100*time.Millisecond, 10*timeout, "the queue has all its replicas", func(ctx context.Context) error {
		q, err := l.client.Queue(ctx, savedQueue)
		if err == nil && q.Health != client.HealthOK {
			return errors.New(q.Reason)
		}
		return err
	}))
	stopSampling()
	l.report(figure{name: verb, value: float64(size) / took.Seconds(), unit: "MB/s"},
		figure{name: verb + ", until the health is ok", value: time.Since(began).Seconds(), unit: "s"},
		figure{name: verb + ", peak RSS of a roqd", value: roqdPeak, unit: "MiB", limit: 200},
		figure{name: verb + ", peak RSS of roqctl", value: roqctlPeak, unit: "MiB", limit: 64})
	return took
}

// rssOf returns a process's RSS in MiB, or 0 once it has ended.
func rssOf(pid int) float64 {
	memory, err := (&process.Process{Pid: int32(pid)}).MemoryInfo()
	if err != nil {
		return 0
	}
	return float64(memory.RSS) / mebibyte
}

// replay checks that the imported queue has so many messages, each as it was and at its place. It returns how many of
// them have at least the given number.
func (l *savedLog) replay(messages, number int64) (later int64) {
	ctx, cancel := context.WithTimeout(l.Context(), 5*timeout)
	defer cancel()
	sub, err := l.client.SubscribeWith(ctx, client.SubscriberConfig{Queue: savedQueue, From: client.FromStart, UntilEnd: true})
	l.Must(err)
	last := map[int]int64{}
	for m, err := range sub.Messages(ctx) {
		l.Must(err)
		id := client.JobID{Exchange: m.Exchange, Offset: m.Offset}
		if sum, known := l.sums[id]; !known || sum != checksumOf(m) || last[m.Exchange] != 0 && m.Offset != last[m.Exchange]+1 {
			l.Fatalf("the imported message %v, after the offset %d, is not the exported one", id, last[m.Exchange])
		}
		last[m.Exchange], messages = m.Offset, messages-1
		if int64(numberOf(m.Payload)) >= number {
			later++
		}
	}
	if messages != 0 {
		l.Fatalf("the replay lacks %d messages", messages)
	}
	return later
}

// expectJobs checks that a group has count jobs waiting, none with a number below first.
func (l *savedLog) expectJobs(group string, first, count int64) {
	var done, early atomic.Int64
	stop := l.Background(func(ctx context.Context) {
		l.work(ctx, group, func(job *client.Job) error {
			if int64(numberOf(job.Payload)) < first {
				early.Add(1)
			}
			done.Add(1)
			return nil
		})
	})
	defer stop()
	l.await("the group has done its jobs", func(context.Context) error {
		if done.Load() != count || early.Load() > 0 || count == 0 {
			return fmt.Errorf("it has done %d of %d, and %d from before its start", done.Load(), count, early.Load())
		}
		return nil
	})
}
