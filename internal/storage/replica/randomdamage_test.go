package replica

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

// One member at a time is harmed anywhere in any segment, while the group writes, trims and changes its leader.
func TestRandomDamageNeverCostsAnEntryOrAMember(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			scenario(t, func(c *cluster) {
				random := rand.New(rand.NewPCG(seed, 7))
				c.repairing()
				c.found(1, 2, 3)
				var trimmed int64
				for range 8 {
					c.write(c.leader(1, 2, 3), random.IntN(20))
					c.agree(1, 2, 3)
					victim, running := 1+random.Uint64N(3), random.IntN(3) == 0
					crashed := !running && random.IntN(2) == 0
					if crashed {
						c.crash(victim)
					} else if !running {
						c.stop(victim)
					}
					c.harmAnywhere(victim, random)
					if !running {
						c.must(c.open(victim, false))
					}
					if !crashed { // It must apply its last entries again, and is replaced if nobody has those.
						trimmed = max(trimmed, int64(len(c.written))-random.Int64N(60))
					}
					for _, r := range c.members {
						r.Trim(trimmed) // which a restarted member needs to be told again
					}
					c.await("the repair", func() bool { return c.verify(victim).Damage == "" })
					c.expectIntact(1, 2, 3)
				}
			})
		})
	}
}

func (c *cluster) harmAnywhere(id uint64, random *rand.Rand) {
	paths, err := filepath.Glob(filepath.Join(c.dirOf(id), "*.seg"))
	c.must(err)
	path := paths[random.IntN(len(paths))]
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	c.must(err)
	defer file.Close()
	info, err := file.Stat()
	c.must(err)
	switch at := random.Int64N(info.Size() + 1); random.IntN(3) {
	case 0:
		_, err = file.WriteAt(make([]byte, min(info.Size()-at, 1+random.Int64N(9000))), at)
	case 1:
		err = file.Truncate(at)
	case 2:
		err = os.Remove(path)
	}
	c.must(err)
}
