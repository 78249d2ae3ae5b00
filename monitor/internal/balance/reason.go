package balance

import (
	"fmt"
	"math"
)

// counted writes "1 publisher" or "4.5 publishers". It rounds up, so that a mean that is just over
// its limit does not read as equal to it.
func counted[N int | float64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%g %ss", math.Ceil(float64(n)*10)/10, noun)
}

// perSecond writes a rate with three digits, as in "1.25 MB/s".
func perSecond(rate float64) string {
	for _, unit := range []string{"B", "kB", "MB"} {
		if rate < 999.5 {
			return fmt.Sprintf("%.3g %s/s", rate, unit)
		}
		rate /= 1000
	}
	return fmt.Sprintf("%.3g GB/s", rate)
}

func (l Limits) describeRate(x *Exchange) string {
	return fmt.Sprintf("%s on Exchange %d, limit %s", perSecond(x.Rate), x.ID, perSecond(l.maxRate()))
}
