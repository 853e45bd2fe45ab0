"""What node autoscalers are told. They see neither gated pods nor the requests that pods had at first."""
