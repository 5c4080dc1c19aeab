from nightcrew.schedule.timer import Scheduling

__all__ = ["Scheduling"]
