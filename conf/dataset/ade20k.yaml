_target_: segharness.data.ade20k.ADE20K
root: null # ADEChallengeData2016
