"""From `rock.attention` to kernel source: schedules, blockwise loops and emitters."""
