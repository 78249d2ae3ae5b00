package replica

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

// useDisks gives members 1 to 3 disks in memory. A test may swap one while its member is down.
func (c *cluster) useDisks() map[uint64]*faultfs.FS {
	disks := map[uint64]*faultfs.FS{1: faultfs.New(), 2: faultfs.New(), 3: faultfs.New()}
	c.dir = "/"
	c.configure = func(config *Config) { config.Storage.FS = disks[config.Member] }
	return disks
}

// outage is what a power loss left of a disk, and how much had been promised by then.
type outage struct {
	disk     *faultfs.FS
	promised uint64
}

// recordOutages simulates a power loss before every change to the disk, until stop is called.
func recordOutages(disk *faultfs.FS, promised func() uint64) (stop func() []outage) {
	var mu sync.Mutex
	var outages []outage
	random := rand.New(rand.NewPCG(5, 6))
	disk.SetHook(func(op faultfs.Op, _ string) error {
		if !slices.Contains([]faultfs.Op{faultfs.Read, faultfs.Size, faultfs.List}, op) {
			mu.Lock()
			defer mu.Unlock()
			p := promised()
			outages = append(outages, outage{disk.Crash(nil), p}, outage{disk.Crash(random), p})
		}
		return nil
	})
	return func() []outage {
		disk.SetHook(nil)
		mu.Lock()
		defer mu.Unlock()
		return outages
	}
}

func TestPowerLossWhileFoundingCheckpointingAndTrimming(t *testing.T) {
	scenario(t, func(c *cluster) {
		disks := c.useDisks()
		var machine atomic.Pointer[journal]
		stop := recordOutages(disks[1], func() uint64 {
			if j := machine.Load(); j != nil {
				return uint64(len(j.read()))
			}
			return 0
		})
		c.found(1)
		machine.Store(c.members[1].journal)
		c.write(1, 40)
		c.trim(1, 35)
		c.write(1, 2)
		c.stop(1)

		outages := stop()
		for i, o := range outages {
			disks[1] = o.disk
			c.must(c.open(1, o.promised == 0, 1))
			c.leader(1)
			if got := c.members[1].read(); uint64(len(got)) < o.promised || !slices.Equal(got, c.written[:len(got)]) {
				c.t.Fatalf("outage %d: %d proposals were applied before it, and after it %v", i, o.promised, got)
			}
			c.stop(1)
		}
		c.t.Log(len(outages), "outages")
	})
}

func TestPowerLossWhileInstallingASnapshot(t *testing.T) {
	for name, prepare := range map[string]func(*cluster){
		"newcomer": func(c *cluster) {
			c.found(1, 2)
			c.setMembers(1, 1, 2, 3)
		},
		"voter with entries that were never committed": func(c *cluster) {
			c.found(3, 1, 2)
			c.write(3, 2)
			c.isolate(3)
			for range 80 {
				c.must(c.members[3].Propose(c.members[3].Status().Leadership, proposal("doomed")))
			}
			c.leader(1, 2)
			c.crash(3)
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(c *cluster) {
				disks := c.useDisks()
				prepare(c)
				leader := c.leader(1, 2)
				c.write(leader, 40)
				c.trim(leader, 35)
				var acknowledged atomic.Uint64
				c.drop(func(m *pb.Message) bool {
					if m.GetFrom() == 3 && m.GetType() == pb.MsgAppResp && !m.GetReject() {
						acknowledged.Store(m.GetIndex())
					}
					return false
				})
				c.crash(3 - leader)
				c.stop(leader)
				rejoin := func() { // with a leader that has forgotten how far member 3 came the last time
					c.must(c.open(leader, false))
					c.must(c.open(3-leader, false))
					c.prefer(leader)
					c.leader(leader)
					c.must(c.open(3, true))
				}
				finish := func() {
					c.agree(1, 2, 3)
					for id := range c.members {
						c.crash(id)
					}
				}

				stop := recordOutages(disks[3], acknowledged.Load)
				rejoin()
				finish()
				outages := stop()
				for i, o := range outages {
					disks[3] = o.disk.Crash(nil)
					config := Config{Member: 3, Dir: c.dirOf(3), Create: true, Storage: commitlog.Options{FS: disks[3]}}
					l, err := openLog(config)
					c.must(err)
					s := &store{dir: config.Dir, log: l, hardState: hardState{Member: 3}}
					_, err = s.load(config)
					c.must(err)
					if last := s.log.Last().Index; last < o.promised {
						c.t.Fatalf("outage %d: entry %d was acknowledged, but the log ends at %d", i, o.promised, last)
					}
					c.must(s.log.Close())
					disks[3] = o.disk
					rejoin()
					finish()
				}
				c.t.Log(len(outages), "outages")
			})
		})
	}
}

func TestNothingIsAppliedBeforeAMajorityHasSyncedIt(t *testing.T) {
	for name, test := range map[string]struct{ voters, slow []uint64 }{
		"lone voter": {[]uint64{1}, []uint64{1}},
		"followers":  {[]uint64{1, 2, 3}, []uint64{2, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(c *cluster) {
				disks := c.useDisks()
				c.found(test.voters...)
				c.agree(test.voters...)
				synced := make(chan struct{})
				for _, id := range test.slow {
					disks[id].SetHook(func(op faultfs.Op, _ string) error {
						if op == faultfs.Sync {
							<-synced
						}
						return nil
					})
				}
				c.written = []string{"slow"}
				c.must(c.members[1].Propose(c.members[1].Status().Leadership, proposal("slow")))
				early := within(3*tickEvery, func() bool { return len(c.members[1].read()) > 0 })
				close(synced)
				if early {
					c.t.Fatal("it was applied during the fsync")
				}
				c.agree(test.voters...)
			})
		})
	}
}

func TestNoVoteIsSentUnlessItIsSaved(t *testing.T) {
	scenario(t, func(c *cluster) {
		disks := c.useDisks()
		c.found(1, 2, 3)
		c.agree(1, 2, 3)
		disks[3].SetHook(failing(faultfs.Sync, syscall.EIO))
		c.drop(func(m *pb.Message) bool { return m.GetFrom() == 3 && m.GetType() == pb.MsgPreVote })
		c.crash(1)
		c.never("member 2 won with a vote that was not saved", func() bool { return c.members[2].Status().Leader == 2 })
		if err := c.end(3); !errors.Is(err, syscall.EIO) || IsDamage(err) {
			c.t.Errorf("Run ended with %v", err)
		}
	})
}

func failing(failed faultfs.Op, err error) faultfs.Hook {
	return func(op faultfs.Op, _ string) error {
		if op == failed {
			return err
		}
		return nil
	}
}

func TestFullDiskEndsRunAndAllowsANewOpen(t *testing.T) {
	scenario(t, func(c *cluster) {
		disk := c.useDisks()[1]
		c.found(1)
		c.write(1, 3)
		disk.SetHook(failing(faultfs.Write, syscall.ENOSPC))
		r := c.members[1]
		c.must(r.Propose(r.Status().Leadership, proposal("refused")))
		if err := c.end(1); !errors.Is(err, syscall.ENOSPC) || IsDamage(err) || r.leadership != 0 || disk.OpenFiles() != 0 {
			c.t.Fatalf("Run ended with %v, leadership %d and %d open files", err, r.leadership, disk.OpenFiles())
		}
		disk.SetHook(nil)
		c.must(c.open(1, false))
		c.write(c.leader(1), 1)
		c.agree(1)
	})
}

func TestOpenFindsWhatIsLost(t *testing.T) {
	for _, pattern := range []string{"*", voteFile + "*", checkpointFile + "*", "*.seg"} {
		t.Run(pattern, func(t *testing.T) {
			scenario(t, func(c *cluster) {
				c.found(1)
				c.write(1, 3)
				c.stop(1)
				files, err := filepath.Glob(filepath.Join(c.dirOf(1), pattern))
				c.must(err)
				for _, file := range files {
					c.must(os.Remove(file))
				}
				if err := c.open(1, false); !IsDamage(err) || !strings.Contains(err.Error(), c.dirOf(1)) {
					c.t.Errorf("without %v: %v", files, err)
				}
			})
		})
	}
}

func TestOpenRefusesAnotherMembersDirectory(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.found(1)
		c.stop(1)
		c.must(os.Rename(c.dirOf(1), c.dirOf(2)))
		if err := c.open(2, true); !IsDamage(err) || !strings.Contains(err.Error(), "belongs to member 1") {
			c.t.Errorf("Open: %v", err)
		}
	})
}

func TestShortenedMemberIsDamaged(t *testing.T) {
	scenario(t, func(c *cluster) {
		disks := c.useDisks()
		c.found(1, 2, 3)
		c.agree(1, 2, 3)
		old := disks[3].Crash(nil)
		c.write(1, 3)
		c.agree(1, 2, 3)
		c.stop(3)
		disks[3] = old
		c.must(c.open(3, false))
		if err := c.end(3); !IsDamage(err) {
			c.t.Errorf("Run ended with %v", err)
		}
	})
}

func TestWipedMemberNeverVotes(t *testing.T) {
	scenario(t, func(c *cluster) {
		disks := c.useDisks()
		c.found(1, 2, 3)
		c.agree(1, 2, 3)
		c.isolate(2)
		c.write(1, 3)
		c.crash(1)
		c.crash(3)
		c.drop(nil)
		disks[3] = faultfs.New()
		if err := c.open(3, false); !errors.Is(err, ErrMissing) || !IsDamage(err) {
			c.t.Fatalf("Open: %v", err)
		}
		c.must(c.open(3, true))
		c.never("a member without the confirmed entries was elected", func() bool { return c.members[2].Status().Leader == 2 })
		c.must(c.open(1, false))
		if err := c.end(3); !IsDamage(err) {
			c.t.Errorf("Run ended with %v", err)
		}
		c.agree(1, 2)
	})
}

func TestDamageMetWhileCopyingEndsTheLeader(t *testing.T) {
	scenario(t, func(c *cluster) {
		disk := c.useDisks()[1]
		c.found(1)
		c.write(1, 40)
		c.stop(1)
		c.must(c.open(1, false))
		files, err := disk.List(c.dirOf(1))
		c.must(err)
		for name, size := range files {
			if strings.HasSuffix(name, ".seg") {
				c.must(disk.FlipBit(filepath.Join(c.dirOf(1), name), size*4))
			}
		}
		c.must(c.open(2, true))
		c.setMembers(1, 1, 2)
		if err := c.end(1); !IsDamage(err) {
			c.t.Errorf("Run ended with %v", err)
		}
	})
}
