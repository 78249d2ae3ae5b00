package hostmgr_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

const confinedVariable = "ROQ_TEST_OWN_MOUNTS"

// confined reports whether the test runs in a mount namespace of its own. If not, it runs it in one.
func confined(t *testing.T) bool {
	t.Helper()
	if os.Getenv(confinedVariable) == "1" {
		return true
	}
	t.Parallel()
	unshare, flags := testkit.NeedProgram(t, "unshare"), []string{"--mount", "--map-root-user"}
	if err := exec.Command(unshare, append(flags, "true")...).Run(); err != nil && os.Getenv("ROQ_TEST_NO_SKIP") != "1" {
		t.Skipf("this test needs user namespaces: %v", err)
	}
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(unshare, append(flags, self, "-test.timeout=3m", "-test.run=^"+t.Name()+"$")...)
	cmd.Env = append(os.Environ(), confinedVariable+"=1")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return false
}

// smallDisk is a file system of 48 MiB.
type smallDisk struct {
	t    *testing.T
	path string
}

func mountSmallDisk(t *testing.T) smallDisk {
	d := smallDisk{t, t.TempDir()}
	must(t, syscall.Mount("tmpfs", d.path, "tmpfs", 0, "size=48m"))
	t.Cleanup(func() { must(t, syscall.Unmount(d.path, syscall.MNT_DETACH)) })
	return d
}

func (d smallDisk) use(o *settings.Options) {
	o.DataDir, o.DiskReserve = filepath.Join(d.path, "roq"), 1<<20
}

func (d smallDisk) free() int64 {
	var stat syscall.Statfs_t
	must(d.t, syscall.Statfs(d.path, &stat))
	return int64(stat.Bavail) * stat.Bsize
}

var filling [1 << 20]byte

// fill is another program that takes the last byte. It returns how much that has taken in all.
func (d smallDisk) fill() int64 {
	file, err := os.OpenFile(filepath.Join(d.path, "other"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		d.t.Error(err)
		return 0
	}
	defer file.Close()
	for err == nil {
		_, err = file.Write(filling[:])
	}
	info, statErr := file.Stat()
	if !errors.Is(err, syscall.ENOSPC) || statErr != nil {
		d.t.Error(err, statErr)
		return 0
	}
	return info.Size()
}

// keepFull fills the disk again and again, until stop is called.
func (d smallDisk) keepFull() (stop func()) {
	ctx, cancel := context.WithCancel(d.t.Context())
	var filler sync.WaitGroup
	d.fill()
	filler.Go(func() {
		for tick := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-tick {
			d.fill()
		}
	})
	stop = func() {
		cancel()
		filler.Wait()
	}
	d.t.Cleanup(stop)
	return stop
}

func publishBulk(t *testing.T, c *client.Client, bytesInAll int) error {
	p, err := c.Publisher(t.Context(), "q")
	if err != nil {
		return err
	}
	payload := bytes.Repeat([]byte("x"), 64<<10)
	for sent := 0; sent < bytesInAll && err == nil; sent += len(payload) {
		err = errors.Join(p.Publish(t.Context(), nil, payload), p.Flush(t.Context()))
	}
	return errors.Join(err, p.Close())
}

// storeBulk puts 16 MiB into one segment of the queue q.
func storeBulk(t *testing.T, c *client.Client, home string, replicas int) {
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q", Host: home, Storage: &bsonproto.Storage{Replicas: replicas, MaxBytes: 1 << 30}}))
	must(t, publishBulk(t, c, 16<<20))
}

func TestALowerLimitFreesTheActiveSegmentOnAFullDisk(t *testing.T) {
	if !confined(t) {
		return
	}
	disk := mountSmallDisk(t)
	cluster := testkit.Start(t, testkit.Options{Configure: func(_ int, o *settings.Options) { disk.use(o) }})
	c := cluster.Client()
	storeBulk(t, c, "", 1)
	before, stop := disk.fill(), disk.keepFull()
	if err := publishBulk(t, c, 1); !errors.Is(err, client.ErrNoRoom) {
		t.Fatalf("a publish on the full disk: %v", err)
	}
	must(t, c.SetStorage(t.Context(), "q", bsonproto.Storage{MaxBytes: 4 << 20}))
	testkit.Eventually(t, "the other program has been given 11 MiB", func() bool { return disk.fill() > before+11<<20 })
	stop()
	must(t, c.SetStorage(t.Context(), "q", bsonproto.Storage{MaxBytes: 128 << 10}))
	testkit.Eventually(t, "the queue takes messages again", func() bool { return publishBulk(t, c, 1) == nil })
}

func TestAHostRestartsOnAFullDiskAndRemovesAQueue(t *testing.T) {
	if !confined(t) {
		return
	}
	disk := mountSmallDisk(t)
	cluster := testkit.Start(t, testkit.Options{Configure: func(_ int, o *settings.Options) { disk.use(o) }})
	c, n := cluster.Client(), cluster.Node(0)
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "transient"}))
	storeBulk(t, c, "", 1)
	stop := disk.keepFull()
	for range 3 {
		n.Stop()
		n.Launch()
		testkit.Eventually(t, "both queues run", func() bool {
			queues, err := c.Queues(t.Context())
			return err == nil && len(queues) == 2 && !n.IsReady() && errors.Is(publishBulk(t, c, 1), client.ErrNoRoom)
		})
		p, err := c.Publisher(t.Context(), "transient")
		must(t, err)
		must(t, errors.Join(p.Publish(t.Context(), nil, []byte("x")), p.Close()))
	}
	stop()
	must(t, c.RemoveQueue(t.Context(), "q"))
	testkit.Eventually(t, "the space is free", func() bool { return disk.free() > 12<<20 && n.IsReady() })
}

func TestAFollowerOnAFullDiskFreesSpaceAndCatchesUp(t *testing.T) {
	if !confined(t) {
		return
	}
	disk := mountSmallDisk(t)
	cluster := testkit.Start(t, testkit.Options{Hosts: 3, Configure: func(i int, o *settings.Options) {
		if i == 2 {
			disk.use(o)
		}
	}})
	c := cluster.Client()
	storeBulk(t, c, cluster.Node(0).Name(), 3)
	publishPadded(t, c, 0, 1)
	awaitHolds(t, cluster.Node(2), 0)
	disk.fill()
	must(t, publishBulk(t, c, 1<<20)) // which stands between the follower and the trim
	must(t, c.SetStorage(t.Context(), "q", bsonproto.Storage{MaxBytes: 8 << 20}))
	publishPadded(t, c, 1, 2)
	awaitHolds(t, cluster.Node(2), 1)
}
