"""The pretrained model that ships with Rollcast, and needs neither training nor torch."""
