package replica

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// repairing gives each member segments of another size, and returns a count of the repairs.
func (c *cluster) repairing() *atomic.Int64 {
	repairs := new(atomic.Int64)
	c.configure = func(config *Config) {
		config.Storage.Repairable = func() bool { return true }
		config.Storage.SegmentBytes = int64(config.Member) * 40 << 10
		config.Storage.TailBytes = 1
		config.OnRepair = func(string) { repairs.Add(1) }
	}
	return repairs
}

// harm changes the segment of a member that holds a proposal. change is given where that starts.
func (c *cluster) harm(id uint64, word string, change func(segment []byte, at int) []byte) {
	c.t.Helper()
	paths, err := filepath.Glob(filepath.Join(c.dirOf(id), "*.seg"))
	c.must(err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		c.must(err)
		if at := bytes.Index(data, []byte(word+"  ")); at >= 0 {
			if data = change(data, at); data == nil {
				c.must(os.Remove(path))
			} else {
				c.must(os.WriteFile(path, data, 0o600))
			}
			return
		}
	}
	c.t.Fatalf("member %d has no %s", id, word)
}

func flipData(segment []byte, at int) []byte   { segment[at+100] ^= 1; return segment }
func flipHeader(segment []byte, at int) []byte { segment[at-50] ^= 1; return segment }
func cutShort(segment []byte, at int) []byte   { return segment[:at] }
func remove([]byte, int) []byte                { return nil }

var harms = map[string]func([]byte, int) []byte{"data": flipData, "header": flipHeader, "cut": cutShort, "missing": remove}

func (c *cluster) verify(id uint64) Findings {
	c.t.Helper()
	f, err := c.members[id].Verify(c.t.Context(), func(int64) error { return nil })
	if errors.Is(err, os.ErrClosed) {
		err = errors.Join(err, c.end(id))
	}
	c.must(err)
	return f
}

func (c *cluster) expectIntact(ids ...uint64) {
	c.t.Helper()
	for _, id := range ids {
		if f := c.verify(id); f.Damage != "" || f.Stalled {
			c.t.Fatalf("member %d: %+v", id, f)
		}
	}
	c.agree(ids...)
}

// In each case only the damaged member and one other are left, so the damaged one must vote.
func TestDamageHealsBesideAWipedMember(t *testing.T) {
	for name, harm := range harms {
		for _, word := range []string{"w0", "w44"} { // in the oldest segment, and the last of the active one
			for how, end := range map[string]func(*cluster, uint64){"stopped": (*cluster).stop, "crashed": (*cluster).crash} {
				t.Run(name+" "+word+" "+how, func(t *testing.T) {
					scenario(t, func(c *cluster) {
						repairs := c.repairing()
						c.found(1, 2, 3)
						c.write(1, 45)
						c.agree(1, 2, 3)
						c.crash(3)
						c.crash(2)
						end(c, 1)
						c.harm(1, word, harm)
						c.must(errors.Join(c.open(1, false), c.open(2, false)))
						c.prefer(1)
						c.leader(1)
						c.must(c.open(4, true))
						c.setMembers(1, 1, 2, 4)
						c.awaitMembers(1, 2, 4)
						c.write(1, 1)
						c.expectIntact(1, 2, 4)
						if repairs.Load() == 0 {
							c.t.Error("no repair was reported")
						}
					})
				})
			}
		}
	}
}

func TestMembersThatAreAllDamagedRepairOneAnother(t *testing.T) {
	for name, words := range map[string][]string{"other segments": {"w1", "w25", "w44"}, "neighbouring entries": {"w42", "w43", "w44"}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(c *cluster) {
				c.repairing()
				c.found(1, 2, 3)
				c.write(1, 45)
				c.agree(1, 2, 3)
				for id := range uint64(3) {
					c.crash(id + 1)
					c.harm(id+1, words[id], flipHeader)
					c.harm(id+1, words[(id+1)%3], flipData)
				}
				c.must(errors.Join(c.open(1, false), c.open(2, false), c.open(3, false)))
				c.write(c.leader(1, 2, 3), 1)
				c.expectIntact(1, 2, 3)
			})
		})
	}
}

func TestARepairOutlastsLostMessagesAndShowsMeanwhile(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.repairing()
		c.found(1, 2, 3)
		c.write(1, 45)
		c.agree(1, 2, 3)
		c.harm(1, "w3", remove)
		c.drop(func(m *pb.Message) bool { return m.GetType() == msgFetchResp })
		_, hole := c.members[1].Log().Read(3, 4, 1)
		c.await("the damage to show", func() bool { return strings.Contains(c.members[1].Status().Damage, c.dirOf(1)) })
		c.write(1, 2)
		if f := c.verify(1); f.Unreadable == 0 || f.Stalled {
			c.t.Errorf("findings: %+v", f)
		}
		c.dropRandomly(0.3)
		c.members[1].AwaitRepair(c.t.Context(), hole)
		c.drop(nil)
		c.await("the damage to go", func() bool { return c.members[1].Status().Damage == "" })
		c.expectIntact(1, 2, 3)
	})
}

func TestDamageThatOthersHaveTrimmedDoesNotHoldUpANewMember(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.repairing()
		c.found(3, 1)
		c.write(3, 45)
		c.agree(1, 3)
		c.harm(3, "w0", remove)
		c.trim(1, 15)
		c.members[3].Trim(15)
		c.must(c.open(2, true))
		c.setMembers(1, 3, 1, 2)
		c.awaitMembers(3, 1, 2)
		c.expectIntact(1, 2, 3)
		if base := c.members[2].Log().Base(); base.Offset > 15 {
			c.t.Errorf("the new member starts at %+v", base)
		}
	})
}

func TestADamagedEntryThatWasNeverCommittedEndsItsMember(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.repairing()
		c.found(1, 2, 3)
		c.write(1, 2)
		c.isolate(1)
		c.must(c.members[1].Propose(c.members[1].Status().Leadership, proposal("doomed")))
		c.write(c.leader(2, 3), 3)
		c.crash(1)
		c.drop(nil)
		c.harm(1, "doomed", flipData)
		c.must(c.open(1, false))
		if err := c.end(1); !IsDamage(err) {
			c.t.Errorf("Run ended with %v", err)
		}
	})
}

func TestAMemberThatAloneHoldsADamagedEntryElectsNobodyWithoutIt(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.repairing()
		c.found(1, 2, 3)
		c.agree(1, 2, 3)
		c.isolate(2)
		c.write(1, 3)
		c.crash(1)
		c.crash(3)
		c.drop(nil)
		c.harm(1, "w1", cutShort)
		c.must(c.open(1, false))
		c.never("a member without the confirmed entries was elected", func() bool { return c.members[2].Status().Leader == 2 })
		if f := c.verify(1); !f.Stalled || f.Unreadable != 2 {
			c.t.Errorf("findings: %+v", f)
		}
		c.must(c.open(3, false))
		c.leader(1, 3)
		c.expectIntact(1, 2, 3)
	})
}

func TestVerifyRewritesSmallFilesFromMemory(t *testing.T) {
	for _, name := range []string{"manifest", "vote.state", "checkpoint.state"} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(c *cluster) {
				c.repairing()
				c.found(1)
				c.write(1, 3)
				c.must(os.WriteFile(filepath.Join(c.dirOf(1), name), []byte("rubbish of some length"), 0o600))
				if f := c.verify(1); !f.Repaired {
					c.t.Errorf("findings: %+v", f)
				}
				c.crash(1)
				c.must(c.open(1, false))
				c.leader(1)
				c.agree(1)
			})
		})
	}
}

func TestASalvagedLogFoundsAGroupThatOthersCanJoin(t *testing.T) {
	scenario(t, func(c *cluster) {
		c.repairing()
		c.found(1, 2, 3)
		c.write(1, 45)
		for id := range uint64(3) {
			c.crash(id + 1)
		}
		c.harm(1, "w7", flipHeader)
		c.must(os.Rename(c.dirOf(1), c.dirOf(4)))
		config := Config{Member: 4, Dir: c.dirOf(4), Transport: c.host(4)}
		replay := func(*commitlog.Log, []byte, uint64) ([]byte, error) { return []byte(strings.Join(c.written, " ")), nil }
		c.must(Salvage(config, replay, func(int64) error { return nil }))
		c.must(errors.Join(c.open(4, false), c.open(5, true)))
		c.setMembers(1, 4, 5)
		c.awaitMembers(4, 5)
		c.write(4, 1)
		c.expectIntact(4, 5)
		lost := slices.DeleteFunc(c.entries(5, 2), func(e commitlog.Entry) bool { return e.Type != TypeLost })
		if len(lost) != 1 || lost[0].Count != 1 || lost[0].Offset != 8 {
			c.t.Errorf("%d entries are lost", len(lost))
		}
	})
}

func TestAFollowerWithoutRoomFallsBehindAndGoesOn(t *testing.T) {
	scenario(t, func(c *cluster) {
		var free atomic.Int64
		c.configure = func(config *Config) {
			if config.Member == 3 {
				config.DiskFree = free.Load
			}
		}
		c.found(1, 2, 3)
		c.write(1, 3)
		c.await("the full member to be behind", func() bool { return slices.Equal(c.members[1].Status().Behind, []uint64{3}) })
		if r := c.members[3]; r.ended() || r.Log().Last().Offset != 0 {
			c.t.Fatalf("it ended with %v at %+v", r.err, r.Log().Last())
		}
		free.Store(1 << 20)
		c.agree(1, 2, 3)
	})
}
