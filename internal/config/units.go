package config

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// parseDuration accepts what time.ParseDuration does, in any case, and also whole days such as 2d.
func parseDuration(s string) (time.Duration, error) {
	s = strings.ToLower(s)
	if days, err := strconv.ParseUint(strings.TrimSuffix(s, "d"), 10, 16); err == nil && strings.HasSuffix(s, "d") {
		return time.Duration(days) * 24 * time.Hour, nil
	}
	return time.ParseDuration(s)
}

const sizeHint = "give a size with its unit, such as 512MiB or 2G"

// parseSize parses a number and a unit into bytes. M, Mi and MiB are binary, and MB is decimal.
func parseSize(size string) (int64, error) {
	split := strings.LastIndexAny(size, "0123456789") + 1
	number, err := strconv.ParseFloat(size[:split], 64)
	if err != nil || strings.Trim(size[:split], "0123456789.") != "" {
		return 0, fmt.Errorf("%q is not a size", msg.Clip(size))
	}
	unit := strings.ToLower(size[split:])
	if unit == "" {
		return 0, fmt.Errorf("%s needs a unit", size)
	}
	power := strings.IndexByte("kmgt", unit[0]) + 1
	var base float64
	switch unit[1:] {
	case "", "i", "ib":
		base = 1024
	case "b":
		base = 1000
	}
	if power == 0 || base == 0 {
		return 0, fmt.Errorf("%s is no unit", size[split:])
	}
	bytes := number * math.Pow(base, float64(power))
	if bytes < 1 || bytes > 1<<60 {
		return 0, errors.New("the size is out of range")
	}
	return int64(bytes), nil
}
